// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Loading one plug-in file, trusting nothing about its shape. */
#include "verbs/plugin_file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "broker/client.h"
#include "hca/common/soft_verbs.h"
#include "link/inet.h"
#include "link/local.h"
#include "util/fork.h"
#include "util/log.h"
#include "util/secret.h"
#include "util/sized.h"

#define NATIVE_ELF_CLASS (sizeof(void *) == 8 ? ELFCLASS64 : ELFCLASS32)

static const struct shunt_services services = {
	.size = sizeof(services),
	.log = log_message,
	.fail = error_set,
	.last_error = shunt_last_error,
	.random = random_bytes,
	.fd_begin = fd_begin,
	.fd_end = fd_end,
	.fd_close = fd_close,
	.local = &local_ops,
	.broker = &broker_ops,
	.inet = &inet_ops,
	.fd_end_borrowed = fd_end_borrowed,
	.fd_forget = fd_forget,
};

/*
 * Plug-ins' `load` and `query` run one at a time. Never held across dlopen() or dlclose(): another
 * library's constructor may call us while it holds their lock.
 */
static pthread_mutex_t load_lock = PTHREAD_MUTEX_INITIALIZER;

static void reset_lock_in_child(void)
{
	pthread_mutex_init(&load_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock_in_child);
}

static int fail_truncated(uint64_t size)
{
	return fail(-ENOEXEC, "the file is truncated at %llu bytes; reinstall it",
		    (unsigned long long)size);
}

/* dlopen() maps segments without comparing them with the file's length, and dies of SIGBUS. */
static int check_elf(int fd, uint64_t size)
{
	ElfW(Ehdr) header = { 0 };
	ssize_t got = pread(fd, &header, sizeof(header), 0);

	if (got < 0)
		return fail_errno("cannot read the file");
	if (memcmp(header.e_ident, ELFMAG, min_u64(got, SELFMAG)) != 0)
		return fail(-ENOEXEC, "the file is not an ELF library; reinstall it");
	if (got < (ssize_t)sizeof(header))
		return fail_truncated(size);
	if (header.e_ident[EI_CLASS] != NATIVE_ELF_CLASS ||
	    header.e_phentsize != sizeof(ElfW(Phdr)))
		return fail(-ENOEXEC, "the file is not a library for this kind of machine");
	if (!range_within(header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, size))
		return fail_truncated(size);

	for (size_t i = 0; i < header.e_phnum; i++) {
		ElfW(Phdr) segment;

		got = pread(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment));
		if (got != sizeof(segment) ||
		    !range_within(segment.p_offset, segment.p_filesz, size))
			return fail_truncated(size);
	}
	return 0;
}

static int check_file(const char *path)
{
	/* Without O_NONBLOCK, a FIFO of that name would hang us. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat status;
	int error;

	if (fd < 0)
		return fail_errno("cannot open the file");
	if (fstat(fd, &status))
		error = fail_errno("cannot examine the file");
	else if (!S_ISREG(status.st_mode))
		error = fail(-ENOEXEC, "it is not a regular file");
	else if (!status.st_size)
		error = fail(-ENOEXEC, "the file is empty; reinstall it");
	else
		error = check_elf(fd, status.st_size);
	close(fd);
	return error;
}

struct call {
	const char *name;
	bool present;
};

#define CALL(table, member)              \
	{                                \
#member, (table)->member \
	}

static int check_calls(const struct call *calls, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!calls[i].present)
			return fail(-ENOSYS, "the plug-in lacks the call `%s`", calls[i].name);
	return 0;
}

#define require_calls(...)                                     \
	({                                                     \
		const struct call __calls[] = { __VA_ARGS__ }; \
		check_calls(__calls, ARRAY_SIZE(__calls));     \
	})

static int check_table_size(uint32_t size, size_t first_size, const char *type)
{
	if (size < first_size)
		return fail(-EPROTO, "its struct %s has %u bytes, and ABI %d needs %zu", type, size,
			    SHUNT_PLUGIN_ABI, first_size);
	return 0;
}

/* A call that is added later may be used only if the table's size reaches it. */
#define check_size(table, type) check_table_size((table)->size, FIRST_SIZE(type), #type)

static int check_memory_calls(const struct shunt_plugin *plugin)
{
	return require_calls(CALL(plugin, pd_create), CALL(plugin, pd_destroy),
			     CALL(plugin, mr_register), CALL(plugin, mr_deregister));
}

static int check_message_calls(const struct shunt_plugin *plugin, uint64_t caps)
{
	const struct shunt_message_ops *ops = plugin->messages;
	int error = check_size(ops, shunt_message_ops);

	if (error)
		return error;
	error = require_calls(CALL(ops, worker_create), CALL(ops, worker_destroy),
			      CALL(ops, worker_fd), CALL(ops, service), CALL(ops, poll),
			      CALL(ops, arm), CALL(ops, qp_create), CALL(ops, qp_destroy),
			      CALL(ops, qp_address), CALL(ops, qp_connect), CALL(ops, qp_abandoned),
			      CALL(ops, reserve), CALL(ops, commit), CALL(ops, peek),
			      CALL(ops, release));
	if (!error && (caps & (SHUNT_CAP_KEYED_COPY | SHUNT_CAP_PLAIN_READ)))
		error = require_calls(CALL(ops, copy));
	if (!error && (ops->commit_with_tail || ops->take_tail))
		error = require_calls(CALL(ops, commit_with_tail), CALL(ops, take_tail));
	if (!error && (caps & SHUNT_CAP_KEYED_COPY))
		error = check_memory_calls(plugin);
	return error;
}

static int check_work_calls(const struct shunt_plugin *plugin, uint64_t caps)
{
	const struct shunt_work_ops *ops = plugin->work;
	int error = check_size(ops, shunt_work_ops);

	if (error)
		return error;
	error = require_calls(CALL(ops, cq_create), CALL(ops, cq_destroy), CALL(ops, cq_poll),
			      CALL(ops, cq_fd), CALL(ops, cq_arm), CALL(ops, qp_create),
			      CALL(ops, qp_destroy), CALL(ops, post_send));
	if (!error && (caps & SHUNT_CAP_CONNECTS))
		error = require_calls(CALL(ops, post_recv), CALL(ops, qp_address),
				      CALL(ops, qp_connect), CALL(ops, qp_status),
				      CALL(ops, qp_abort));
	if (!error && ops->srq_create)
		error = require_calls(CALL(ops, srq_destroy), CALL(ops, post_srq_recv));
	return error ? error : check_memory_calls(plugin);
}

static int check_calls_for(const struct shunt_plugin *plugin, uint64_t caps)
{
	return plugin->messages ? check_message_calls(plugin, caps) :
				  check_work_calls(plugin, caps);
}

static int check_descriptor(const struct shunt_plugin *plugin, const char *name)
{
	int error;

	if (!plugin)
		return fail(-ENOEXEC, "the library does not export `shunt_plugin`");
	if (plugin->abi != SHUNT_PLUGIN_ABI)
		return fail(-EPROTO, "it has plug-in ABI %u, but Shunt %s has ABI %d; rebuild it",
			    plugin->abi, shunt_version(), SHUNT_PLUGIN_ABI);
	if (plugin->size < FIRST_SIZE(shunt_plugin))
		return fail(-EPROTO,
			    "its descriptor has %u bytes, and ABI %d needs %zu; rebuild it",
			    plugin->size, SHUNT_PLUGIN_ABI, FIRST_SIZE(shunt_plugin));
	if (!plugin->name || strcmp(plugin->name, name) != 0)
		return fail(-EINVAL, "it calls itself '%.64s', which is not its file's name",
			    plugin->name ? plugin->name : "");
	if (!plugin->messages == !plugin->work)
		return fail(-EINVAL, "it must set one of `messages` and `work`");
	error = require_calls(CALL(plugin, load), CALL(plugin, query), CALL(plugin, open),
			      CALL(plugin, close));
	return error ? error : check_calls_for(plugin, 0);
}

/* So that a plug-in that fails without a reason is not given an older one. */
static void forget_error(void)
{
	if (*shunt_last_error())
		error_set(0, "%s", "");
}

static int plugin_failed(int error, const char *call)
{
	if (error > 0)
		error = -EPROTO;
	if (*shunt_last_error())
		return error;
	if (error == -ENODEV)
		return fail(error, "it found no device");
	return fail(error, "its `%s` failed: %s", call, error_describe(error));
}

static int start(const struct shunt_plugin *plugin)
{
	int error;

	forget_error();
	pthread_mutex_lock(&load_lock);
	error = plugin->load(&services);
	pthread_mutex_unlock(&load_lock);
	return error ? plugin_failed(error, "load") : 0;
}

int plugin_file_open(const char *path, const char *name, struct plugin_file *file)
{
	const struct shunt_plugin *plugin;
	void *handle;
	int error;

	error = check_file(path);
	if (error)
		return error;
	/* RTLD_NOW: a missing symbol must show here, not end the process on its first use. */
	handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!handle)
		return fail(-ENOEXEC, "it does not load: %s", dlerror());
	plugin = dlsym(handle, "shunt_plugin");
	error = check_descriptor(plugin, name);
	if (!error)
		error = start(plugin);
	if (error) {
		dlclose(handle);
		return error;
	}
	file->handle = handle;
	file->plugin = plugin;
	return 0;
}

void plugin_file_close(struct plugin_file *file)
{
	dlclose(file->handle);
}

int plugin_file_query(const struct plugin_file *file, int index,
		      const struct shunt_net_settings *settings, struct shunt_device_info *info)
{
	const struct shunt_plugin *plugin = file->plugin;
	int error;

	*info = (struct shunt_device_info){ .size = sizeof(*info), .settings = settings };
	forget_error();
	pthread_mutex_lock(&load_lock);
	error = plugin->query(index, info);
	pthread_mutex_unlock(&load_lock);
	if (error)
		return plugin_failed(error, "query");

	info->size = sizeof(*info);
	info->name[sizeof(info->name) - 1] = 0;
	info->bus_id[sizeof(info->bus_id) - 1] = 0;
	info->interface[sizeof(info->interface) - 1] = 0;
	info->details[sizeof(info->details) - 1] = 0;
	snprintf(info->plugin, sizeof(info->plugin), "%s", plugin->name);
	info->wire[sizeof(info->wire) - 1] = 0;
	if (!info->wire[0])
		memcpy(info->wire, info->plugin, sizeof(info->wire));
	if (!info->name[0])
		return fail(-EINVAL, "its device number %d has no name", index);
	if (!info->ports)
		info->ports = 1;
	if (!info->memory_kinds)
		info->memory_kinds = 1u << SHUNT_MEMORY_HOST;
	if (plugin->messages)
		soft_verbs_describe(info);
	return check_calls_for(plugin, info->caps);
}
