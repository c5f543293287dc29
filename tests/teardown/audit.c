// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs tests, and then looks for anything that their processes have left in the kernel. */
#include "teardown/audit.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define CGROUPS "/sys/fs/cgroup"

struct job {
	const struct CMUnitTest *tests;
	size_t count;
	char cgroup[64];
};

static void run_job(int socket, void *arg)
{
	const struct job *job = arg;
	char path[128];

	snprintf(path, sizeof(path), "%s/cgroup.procs", job->cgroup);
	require(file_write(path, "0"));
	require(!_cmocka_run_group_tests("tests", job->tests, job->count, NULL, NULL));
}

/* Returns the number by which /proc/kpagecgroup knows it. */
static uint64_t create_cgroup(struct job *job)
{
	struct stat status;

	require(!mount("cgroup2", CGROUPS, "cgroup2", 0, NULL) || errno == EBUSY);
	require(file_write(CGROUPS "/cgroup.subtree_control", "+memory"));
	snprintf(job->cgroup, sizeof(job->cgroup), CGROUPS "/audit-%d", getpid());
	require(!mkdir(job->cgroup, 0755) && !stat(job->cgroup, &status));
	return status.st_ino;
}

static bool is_file_page(int flags_fd, off_t frame)
{
	uint64_t flags;

	require(pread(flags_fd, &flags, sizeof(flags), frame * sizeof(flags)) == sizeof(flags));
	return flags & (1 << KPF_LRU | 1 << KPF_UPTODATE);
}

/* Rings are whole pages, which kmemleak does not track. A cgroup's counters are not exact. */
static size_t pages_charged_to(uint64_t cgroup)
{
	int owners_fd = open("/proc/kpagecgroup", O_RDONLY);
	int flags_fd = open("/proc/kpageflags", O_RDONLY);
	static uint64_t owners[8192];
	size_t charged = 0;
	off_t frame = 0;
	ssize_t length;

	require(owners_fd >= 0 && flags_fd >= 0);
	while ((length = read(owners_fd, owners, sizeof(owners))) > 0)
		for (size_t i = 0; i < length / sizeof(*owners); i++, frame++)
			charged += owners[i] == cgroup && !is_file_page(flags_fd, frame);
	require(!length && frame);
	close(owners_fd);
	close(flags_fd);
	return charged;
}

static bool is_pipe(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISFIFO(status.st_mode);
}

/* A pipe keeps one spare page, which is charged to one of its writers. */
static void require_no_pages(uint64_t cgroup)
{
	size_t spare = is_pipe(STDOUT_FILENO) + is_pipe(STDERR_FILENO), left;

	if (!eventually((left = pages_charged_to(cgroup)) <= spare) || left)
		fprintf(stderr, "kernel pages left: %zu; pipes for output: %zu\n", left, spare);
	require(left <= spare);
}

static const char *rdma_objects(char *line, int room)
{
	FILE *output = popen("rdma resource show rxe0", "r");

	require(output && fgets(line, room, output) && !pclose(output));
	return line;
}

static void reload_modules(void)
{
	bool had_kverbs = module_unload("shunt_kverbs");

	require(had_kverbs || errno == ENOENT);
	require(module_unload("shunt_loop"));
	require(eventually(module_unload("shunt")));
	require(module_load("shunt.ko") && module_load("shunt_loop.ko"));
	require(!had_kverbs || module_load("shunt_kverbs.ko"));
}

int audit(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
	struct job job = { .tests = tests, .count = count };
	char objects_before[256], objects[256];
	struct child runner;
	long long pins_before;
	uint64_t cgroup;
	int status;

	require_guest();
	cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
	cgroup = create_cgroup(&job);
	pins_before = pinned_pages();
	rdma_objects(objects_before, sizeof(objects_before));

	runner = child_start(run_job, &job);
	/* Its end closes the socket. It may take longer than child_finish() would wait. */
	require(is_readable(runner.socket, -1));
	status = child_finish(&runner);

	require(eventually(pinned_pages() == pins_before));
	require(eventually(!strcmp(rdma_objects(objects, sizeof(objects)), objects_before)));
	reload_modules();
	require_no_pages(cgroup);
	require(!rmdir(job.cgroup));
	return status;
}
