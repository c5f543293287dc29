/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Loading one plug-in file, trusting nothing about its shape. Errors say what is wrong with it. */
#ifndef VERBS_PLUGIN_FILE_H
#define VERBS_PLUGIN_FILE_H

#include <shunt/plugin.h>

struct plugin_file {
	void *handle;
	const struct shunt_plugin *plugin;
};

int plugin_file_open(const char *path, const char *name, struct plugin_file *file);
void plugin_file_close(struct plugin_file *file);

/* Describes device number `index`, if the plug-in has the calls that its capabilities need. */
int plugin_file_query(const struct plugin_file *file, int index,
		      const struct shunt_net_settings *settings, struct shunt_device_info *info);

#endif
