// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The device list: finding plug-in files, choosing among them, and recording each choice. */
#include "verbs/loader.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/inet.h"
#include "util/list.h"
#include "util/log.h"
#include "util/settings.h"
#include "util/sized.h"
#include "util/words.h"
#include "verbs/net_settings.h"
#include "verbs/plugin_file.h"

#define FILE_PREFIX "shunt-"
#define FILE_SUFFIX ".so"

/* These two end the search in a plug-in that never says -ENODEV. */
#define MAX_DEVICES_PER_PLUGIN 256
#define MAX_FAILED_QUERIES 8

/* A plug-in that was found, or asked for. It is either loaded or skipped. */
struct candidate {
	struct list_head link;
	struct plugin_file file;
	char name[NAME_MAX + 1];
	bool is_unchosen;
	char why_skipped[2 * ERROR_TEXT_BYTES];
};

struct listed_device {
	struct shunt_device_info info;
	const struct shunt_plugin *plugin;
};

struct shunt_device_list {
	unsigned int holders;
	int nr_devices;
	struct listed_device *devices;
	struct list_head candidates;
	struct shunt_net_settings settings;
};

static char own_folder[PATH_MAX];

/* At load time, because the library's path may be relative and the program may chdir(). */
__attribute__((constructor)) static void find_own_folder(void)
{
	Dl_info library;
	char *path;

	if (!dladdr(own_folder, &library))
		return;
	path = realpath(library.dli_fname, NULL);
	if (!path)
		return;
	*strrchr(path, '/') = 0;
	snprintf(own_folder, sizeof(own_folder), "%s/shunt", path);
	free(path);
}

__printf(3, 4) static void append(char *text, size_t size, const char *format, ...)
{
	size_t used = strlen(text);
	va_list args;

	va_start(args, format);
	vsnprintf(text + used, size - used, format, args);
	va_end(args);
}

static int fail_for_memory(void)
{
	return fail(-ENOMEM, "no memory for the device list");
}

static struct candidate *find_candidate(struct shunt_device_list *list, const struct word *name,
					bool loaded)
{
	struct candidate *candidate;

	list_for_each_entry(candidate, &list->candidates, link)
		if (word_is(name, candidate->name) && (!loaded || candidate->file.handle))
			return candidate;
	return NULL;
}

static struct candidate *add_candidate(struct shunt_device_list *list, const struct word *name)
{
	struct candidate *candidate = calloc(1, sizeof(*candidate));

	if (!candidate)
		return NULL;
	snprintf(candidate->name, sizeof(candidate->name), "%.*s", name->length, name->start);
	list_add_tail(&candidate->link, &list->candidates);
	return candidate;
}

#define skip(candidate, ...)                                                                     \
	do {                                                                                     \
		append((candidate)->why_skipped, sizeof((candidate)->why_skipped), __VA_ARGS__); \
		log_info("skipped plug-in %s: %s", (candidate)->name, (candidate)->why_skipped); \
	} while (0)

/* Keeps the list by falling priority, and equals in the order in which they were found. */
static int add_device(struct shunt_device_list *list, const struct listed_device *device)
{
	struct listed_device *devices;
	int at = list->nr_devices;

	devices = realloc(list->devices, (at + 1) * sizeof(*devices));
	if (!devices)
		return fail_for_memory();
	for (; at && devices[at - 1].info.priority < device->info.priority; at--)
		devices[at] = devices[at - 1];
	devices[at] = *device;
	list->devices = devices;
	list->nr_devices++;
	return 0;
}

/* A device that reaches only this host is on no network, and is never left out. */
static bool is_nic_chosen(const struct shunt_net_settings *settings,
			  const struct shunt_device_info *info)
{
	return info->caps & SHUNT_CAP_SAME_HOST || !(info->caps & SHUNT_CAP_CONNECTS) ||
	       is_chosen(settings->nics, info->name) ||
	       (info->interface[0] && inet_interface_is_chosen(settings, info->interface));
}

static void unload(struct candidate *candidate, const char *why, const char *path)
{
	skip(candidate, "%s (%s)", why, path);
	plugin_file_close(&candidate->file);
	candidate->file.handle = NULL;
}

static int add_devices(struct shunt_device_list *list, struct candidate *candidate,
		       const char *path)
{
	struct listed_device device = { .plugin = candidate->file.plugin };
	char reasons[ERROR_TEXT_BYTES] = "";
	int found = 0, failed = 0;

	for (int i = 0; i < MAX_DEVICES_PER_PLUGIN && failed < MAX_FAILED_QUERIES; i++) {
		int error = plugin_file_query(&candidate->file, i, &list->settings, &device.info);

		if (!error && !is_nic_chosen(&list->settings, &device.info))
			error = fail(-ENXIO, "SHUNT_NICS is '%.200s', which leaves out its devices",
				     list->settings.nics);
		if (!error) {
			if (add_device(list, &device))
				return -ENOMEM;
			log_info("found device %s, of priority %u, with %s", device.info.name,
				 device.info.priority, path);
			found++;
			continue;
		}
		/* -ENOMEM may be the limit on locked memory, which other plug-ins do without. */
		if (error == -EMFILE || error == -ENFILE)
			return fail(error, "plug-in %s: %s", candidate->name, shunt_last_error());
		/* The end of the list is news only at its start. */
		if ((error != -ENODEV || !i) && !strstr(reasons, shunt_last_error()))
			append(reasons, sizeof(reasons), "%s%s", *reasons ? "; " : "",
			       shunt_last_error());
		if (error == -ENODEV)
			break;
		failed += error != -ENXIO;
	}
	if (!found)
		unload(candidate, reasons, path);
	else if (failed)
		log_info("plug-in %s left a device out: %s", candidate->name, reasons);
	return 0;
}

static bool names_any(const char *chosen)
{
	struct word word;

	return next_word(&chosen, ',', &word);
}

/* To skip a plug-in for a passing shortage would leave the program on a slower one for good. */
static int load(struct shunt_device_list *list, struct candidate *candidate, const char *path,
		const char *chosen)
{
	int error = plugin_file_open(path, candidate->name, &candidate->file);

	if (error_is_shortage(error))
		return fail(error, "plug-in %s: %s", candidate->name, shunt_last_error());
	if (error)
		skip(candidate, "%s (%s)", shunt_last_error(), path);
	else if (candidate->file.plugin->flags & SHUNT_PLUGIN_ON_REQUEST && !names_any(chosen))
		unload(candidate, "it is used only if SHUNT_PLUGINS names it", path);
	else
		return add_devices(list, candidate, path);
	return 0;
}

/* A file hides later ones of its name only if it gives a device. */
static int consider_file(struct shunt_device_list *list, const char *folder, const char *file,
			 const char *chosen)
{
	const struct word name = { file + strlen(FILE_PREFIX),
				   strlen(file) - strlen(FILE_PREFIX FILE_SUFFIX) };
	char path[PATH_MAX + NAME_MAX + 2];
	struct candidate *candidate;

	snprintf(path, sizeof(path), "%s/%s", folder, file);
	if (find_candidate(list, &name, true)) {
		log_info("passed over %s: an earlier folder has that plug-in", path);
		return 0;
	}
	candidate = add_candidate(list, &name);
	if (!candidate)
		return fail_for_memory();
	candidate->is_unchosen = !is_chosen(chosen, candidate->name);
	if (candidate->is_unchosen)
		skip(candidate, "it is not among the chosen plug-ins (SHUNT_PLUGINS): %.200s",
		     chosen);
	else if (name.length >= SHUNT_NAME_MAX)
		skip(candidate, "its name is longer than %d bytes (%s)", SHUNT_NAME_MAX - 1, path);
	else
		return load(list, candidate, path, chosen);
	return 0;
}

static int is_plugin_file(const struct dirent *entry)
{
	size_t length = strlen(entry->d_name);

	return length > strlen(FILE_PREFIX FILE_SUFFIX) &&
	       !strncmp(entry->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) &&
	       !strcmp(entry->d_name + length - strlen(FILE_SUFFIX), FILE_SUFFIX);
}

/* Unlike alphasort(), the same in every locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

static int search_folder(struct shunt_device_list *list, const char *folder, const char *chosen)
{
	struct dirent **entries;
	int count, error = 0;

	count = scandir(folder, &entries, is_plugin_file, by_name);
	if (count < 0) {
		error = fail_errno("cannot search '%s' for plug-ins", folder);
		if (error_is_shortage(error))
			return error;
		log_warn("%s", shunt_last_error());
		return 0;
	}
	log_info("searching %s for plug-ins", folder);
	for (int i = 0; i < count; i++) {
		if (!error)
			error = consider_file(list, folder, entries[i]->d_name, chosen);
		free(entries[i]);
	}
	free(entries);
	return error;
}

static int report_unknown_names(struct shunt_device_list *list, const char *chosen)
{
	char known[ERROR_TEXT_BYTES] = "";
	struct candidate *candidate;
	struct word name;

	list_for_each_entry(candidate, &list->candidates, link) {
		name = (struct word){ candidate->name, strlen(candidate->name) };
		if (find_candidate(list, &name, false) == candidate)
			append(known, sizeof(known), "%s%s", *known ? ", " : "", candidate->name);
	}
	while (next_word(&chosen, ',', &name)) {
		if (find_candidate(list, &name, false))
			continue;
		candidate = add_candidate(list, &name);
		if (!candidate)
			return fail_for_memory();
		skip(candidate, "no folder searched has a plug-in of that name; they have: %s",
		     *known ? known : "none");
	}
	return 0;
}

static bool is_same_port(const struct shunt_device_info *a, const struct shunt_device_info *b)
{
	return !strcmp(a->name, b->name) && !strcmp(a->wire, b->wire) &&
	       strcmp(a->plugin, b->plugin) != 0;
}

/* Where two plug-ins drive one port, only the device of higher priority stays. */
static void drop_doubles(struct shunt_device_list *list)
{
	int kept = 0;

	for (int i = 0; i < list->nr_devices; i++) {
		const struct shunt_device_info *info = &list->devices[i].info;
		int first = 0;

		while (first < kept && !is_same_port(&list->devices[first].info, info))
			first++;
		if (first == kept)
			list->devices[kept++] = list->devices[i];
		else
			log_info("%s drives %s, in place of %s", list->devices[first].info.plugin,
				 info->name, info->plugin);
	}
	list->nr_devices = kept;
}

static int search(struct shunt_device_list *list, const char *folders, const char *chosen)
{
	char folder[PATH_MAX];
	struct word word;
	int error = 0;

	while (!error && next_word(&folders, ':', &word)) {
		snprintf(folder, sizeof(folder), "%.*s", word.length, word.start);
		error = search_folder(list, folder, chosen);
	}
	if (!error)
		error = search_folder(list, own_folder, chosen);
	drop_doubles(list);
	return error ? error : report_unknown_names(list, chosen);
}

int shunt_device_list_create(const struct shunt_device_list_attr *user_attr,
			     struct shunt_device_list **result)
{
	struct shunt_device_list_attr attr;
	struct shunt_device_list *list;
	int error;

	error = log_configure();
	if (!error)
		error = sized_read(&attr, user_attr, shunt_device_list_attr);
	if (error)
		return error;
	if (!result)
		return fail(-EINVAL, "the place for the device list is NULL");
	list = calloc(1, sizeof(*list));
	if (!list)
		return fail_for_memory();
	list->holders = 1;
	list_init(&list->candidates);

	error = net_settings_read(&attr, &list->settings);
	if (error) {
		free(list);
		return error;
	}
	error = search(list, setting_or_field("SHUNT_PLUGIN_PATH", attr.plugin_path),
		       setting_or_field("SHUNT_PLUGINS", attr.plugins));
	if (error) {
		shunt_device_list_destroy(list);
		return error;
	}
	*result = list;
	return 0;
}

void device_list_hold(struct shunt_device_list *list)
{
	__atomic_add_fetch(&list->holders, 1, __ATOMIC_RELAXED);
}

void shunt_device_list_destroy(struct shunt_device_list *list)
{
	struct candidate *candidate, *following;

	if (!list || __atomic_sub_fetch(&list->holders, 1, __ATOMIC_ACQ_REL))
		return;
	list_for_each_entry_safe(candidate, following, &list->candidates, link) {
		if (candidate->file.handle)
			plugin_file_close(&candidate->file);
		free(candidate);
	}
	free(list->devices);
	free(list);
}

const struct shunt_device_info *shunt_device_list_get(const struct shunt_device_list *list,
						      int index)
{
	return list && index >= 0 && index < list->nr_devices ? &list->devices[index].info : NULL;
}

const struct shunt_net_settings *device_list_settings(const struct shunt_device_list *list)
{
	return &list->settings;
}

const struct shunt_plugin *device_list_plugin(const struct shunt_device_list *list, int index)
{
	return list->devices[index].plugin;
}

void device_info_note_fallback(struct shunt_device_info *info, const struct shunt_plugin *plugin,
			       struct shunt_hca *hca)
{
	const char *name = plugin->fallback ? plugin->fallback(hca) : NULL;

	if (name)
		snprintf(info->plugin, sizeof(info->plugin), "%s", name);
}

void device_list_note_fallback(struct shunt_device_list *list, int index,
			       const struct shunt_plugin *plugin, struct shunt_hca *hca)
{
	device_info_note_fallback(&list->devices[index].info, plugin, hca);
}

int shunt_device_list_skipped(const struct shunt_device_list *list, int index, const char **plugin,
			      const char **why)
{
	const struct candidate *candidate;
	int seen = 0;

	if (!list)
		return fail(-EINVAL, "the device list is NULL");
	list_for_each_entry(candidate, &list->candidates, link) {
		if (candidate->file.handle || seen++ != index)
			continue;
		if (plugin)
			*plugin = candidate->name;
		if (why)
			*why = candidate->why_skipped;
		return 0;
	}
	return fail(-ENOENT, "only %d plug-ins were skipped", seen);
}

/* Those that were not chosen come last, where a text is cut short. */
void device_list_append_skipped(const struct shunt_device_list *list, char *text, size_t size)
{
	const struct candidate *candidate;

	for (int unchosen = false; unchosen <= true; unchosen++)
		list_for_each_entry(candidate, &list->candidates, link)
			if (!candidate->file.handle && candidate->is_unchosen == unchosen)
				append(text, size, "; skipped %s: %s", candidate->name,
				       candidate->why_skipped);
}

void device_list_explain(const struct shunt_device_list *list, char *text, size_t size)
{
	snprintf(text, size, "the devices are: %s", list->nr_devices ? "" : "none");
	for (int i = 0; i < list->nr_devices; i++)
		append(text, size, "%s%s", i ? ", " : "", list->devices[i].info.name);
	if (list_empty(&list->candidates))
		append(text, size, "; %s holds no plug-in", own_folder);
	device_list_append_skipped(list, text, size);
}
