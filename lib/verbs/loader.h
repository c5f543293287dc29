/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The plug-in loader, as the rest of the library sees it. */
#ifndef VERBS_LOADER_H
#define VERBS_LOADER_H

#include <shunt/plugin.h>

/* The plug-in behind shunt_device_list_get(list, index). It stays loaded while the list lives. */
const struct shunt_plugin *device_list_plugin(const struct shunt_device_list *list, int index);

/* Makes `info` name the plug-in that the open device has fallen back to, if it has. */
void device_info_note_fallback(struct shunt_device_info *info, const struct shunt_plugin *plugin,
			       struct shunt_hca *hca);
/* Likewise in a list that nobody else has. */
void device_list_note_fallback(struct shunt_device_list *list, int index,
			       const struct shunt_plugin *plugin, struct shunt_hca *hca);

const struct shunt_net_settings *device_list_settings(const struct shunt_device_list *list);

/* Keeps the list alive until one more shunt_device_list_destroy(). */
void device_list_hold(struct shunt_device_list *list);

/* Adds to an error message why plug-ins were skipped. */
void device_list_append_skipped(const struct shunt_device_list *list, char *text, size_t size);
/* Writes the list's devices, and then that. */
void device_list_explain(const struct shunt_device_list *list, char *text, size_t size);

#endif
