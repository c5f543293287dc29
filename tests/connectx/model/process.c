// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The model's life in a process: starting, locks, descriptors, fork() and the tests' controls. */
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "connectx/model/model.h"

#define MAX_FDS 65536

struct model *model;
struct settings settings;

static struct {
	enum fd_role role;
	void *owner;
} fds[MAX_FDS];
static int fd_limit;
/*
 * fork() takes only this lock. Callers hold locks of their own when they open a device, which
 * their fork handlers may take after ours have run.
 */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;

void fault(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "model ConnectX, in process %d: %s\n", getpid(), text);
	/* A test framework's handler would jump out of the wrong thread. */
	signal(SIGABRT, SIG_DFL);
	abort();
}

void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		fault("out of memory");
	return memory;
}

void model_lock(void)
{
	pthread_mutex_lock(&model->commands);
	__atomic_add_fetch(&model->lock_waiters, 1, __ATOMIC_RELAXED);
	pthread_mutex_lock(&model->lock);
	__atomic_sub_fetch(&model->lock_waiters, 1, __ATOMIC_RELAXED);
}

void model_unlock(void)
{
	pthread_mutex_unlock(&model->lock);
	pthread_mutex_unlock(&model->commands);
}

int fd_adopt(int fd, enum fd_role role, void *owner)
{
	if (fd >= MAX_FDS)
		fault("descriptor %d is beyond the model's table", fd);
	if (fd < 0)
		return fd;
	fd_limit = max_u64(fd_limit, fd + 1);
	fds[fd].owner = owner;
	store_release(&fds[fd].role, role);
	return fd;
}

void *fd_owner(int fd, enum fd_role role)
{
	/* A child may come here before our fork handler has run, or after vfork(). */
	if (fd < 0 || fd >= MAX_FDS || load_acquire(&fds[fd].role) != role ||
	    getpid() != model->pid)
		return NULL;
	return fds[fd].owner;
}

void fd_close(int fd)
{
	store_release(&fds[fd].role, FD_OTHER);
	syscall(SYS_close, fd);
}

void forks_hold(void)
{
	pthread_mutex_lock(&fork_lock);
}

void forks_release(void)
{
	pthread_mutex_unlock(&fork_lock);
}

static void start_afresh(void)
{
	struct model *fresh = allocate(sizeof(*fresh));

	fresh->pid = getpid();
	fresh->inherited = model;
	pthread_mutex_init(&fresh->commands, NULL);
	pthread_mutex_init(&fresh->lock, NULL);
	list_init(&fresh->contexts);
	list_init(&fresh->busy);
	model = fresh;
}

static void start_child(void)
{
	for (int fd = 0; fd < fd_limit; fd++) {
		if (fds[fd].role == FD_PRIVATE)
			fd_close(fd);
		fds[fd].role = FD_OTHER;
	}
	connectx_controls.pinned_bytes = 0;
	connectx_controls.threads = 0;
	wire_forget();
	gpu_forget();
	start_afresh();
	forks_release();
}

/* Its position among `choices`, of which the first is the default. */
static int read_choice(const char *name, const char *const *choices)
{
	const char *value = getenv(name);

	for (int i = 0; choices[i]; i++)
		if (!value || !*value || !strcmp(value, choices[i]))
			return i;
	fault("%s=%s is unknown; the default is %s", name, value, choices[0]);
}

/* The fake trees lie beside this library. */
static void choose_sysfs(void)
{
	char path[PATH_MAX + 16];
	Dl_info own;

	if (!dladdr(&settings, &own) || !realpath(own.dli_fname, path))
		fault("cannot find the model's own file");
	snprintf(strrchr(path, '/'), 16, settings.takes_gpu_memory ? "/sys-gpu" : "/sys");
	setenv("SYSFS_PATH", path, 1);
}

__attribute__((constructor)) static void start(void)
{
	static const char *const links[] = { "infiniband", "ethernet", NULL };
	static const char *const ways[] = { "dmabuf", "peer", "none", NULL };
	int way = read_choice("CONNECTX_GPU", ways);

	settings.is_ethernet = read_choice("CONNECTX_LINK", links);
	settings.takes_gpu_memory = way != 2;
	connectx_controls.wants_peer_memory = way == 1;
	choose_sysfs();
	start_afresh();
	pthread_atfork(forks_hold, forks_release, start_child);
}

/* The engine must answer what it has delivered, and then leave the dying process alone. */
__attribute__((destructor)) static void stop(void)
{
	if (getpid() != model->pid)
		return;
	model_lock();
	engine_stop();
	model_unlock();
}

static struct qp *must_find_qp(uint32_t qpn)
{
	struct qp *qp = qp_find(qpn);

	if (!qp)
		fault("a test names QP %#x, which is not in this process", qpn);
	return qp;
}

static void show_rings(uint32_t qpn, struct connectx_rings *rings)
{
	struct qp *qp;

	model_lock();
	qp = must_find_qp(qpn);
	*rings = (struct connectx_rings){
		.sends = qp->sends,
		.recvs = qp->recvs.ring,
		.send_blocks = qp->send_blocks,
		.recv_count = qp->recvs.count,
		.recv_stride = qp->recvs.stride,
		.record = qp->record,
		.page = qp->uar->page,
		.scatters_to_cqe = qp->scatters_recvs,
	};
	model_unlock();
}

static void inject(uint32_t qpn, const struct connectx_cqe *cqe)
{
	model_lock();
	cq_add(must_find_qp(qpn), cqe);
	cqs_publish();
	model_unlock();
}

static void raise_for_test(int event)
{
	model_lock();
	raise_port_event(event);
	model_unlock();
}

struct connectx_controls connectx_controls = {
	.catch_up = engine_catch_up,
	.rings = show_rings,
	.complete = inject,
	.raise = raise_for_test,
};
