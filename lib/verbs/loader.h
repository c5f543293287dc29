/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The plug-in loader, as the rest of the library sees it. */
#ifndef VERBS_LOADER_H
#define VERBS_LOADER_H

#include <shunt/plugin.h>

/* The plug-in behind shunt_device_list_get(list, index). It stays loaded while the list lives. */
const struct shunt_plugin *device_list_plugin(const struct shunt_device_list *list, int index);

#endif
