// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* GPU peers in containers that share nothing but the GPU and a folder. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "gpu/transfer.h"
#include "support/hosts.h"
#include "util/compiler.h"

struct container {
	int rank, socket;
};

static void transfer_every_kind(int unused, void *arg)
{
	const struct container *container = arg;
	struct end end;

	/* The driver looks for its process in /proc. */
	require(getpid() == 1 && !mount("none", "/", "", MS_REC | MS_PRIVATE, NULL));
	require(!mount("proc", "/proc", "proc", 0, NULL) || !driver_is_real);
	end = end_join_on_gpu(container->rank, container->socket, 0);
	for (int kind = 0; kind_on_gpu(kind); kind++) {
		struct buffer buffer = buffer_create(end.context, kind, 2 * CHUNK_BYTES);
		enum shunt_protocol protocol = transfer(&end, &buffer, 1, 3 * MIB);
		struct shunt_path path = path_of(&end, &buffer);

		require(!strcmp(path.plugin, "shm"));
		if (kind == BUFFER_VMM || kind == BUFFER_SHUNT_DEVICE)
			require(protocol == SHUNT_PROTOCOL_MAPPED);
		else if (!kind_exportable(kind))
			require(protocol != SHUNT_PROTOCOL_MAPPED && strstr(path.why, "staged"));
		require(end.rank || path.protocol == protocol);
		end_meet(&end);
		buffer_destroy(&buffer);
	}
	end_leave(&end);
}

static void containers_map_what_can_be_exported(int rank, int socket)
{
	char folder[] = "/tmp/shunt-folder-XXXXXX";
	struct child first;

	require(rank ? hear(socket, folder, sizeof(folder)) :
		       mkdtemp(folder) && tell(socket, folder, sizeof(folder)));
	setenv("SHUNT_SOCKET_DIR", folder, 1);
	require(unshare_somehow(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS));
	first = child_start(transfer_every_kind, &(struct container){ rank, socket });
	require(!child_finish(&first) && meet(socket));
	require(rank || !rmdir(folder));
}

int main(int argc, char **argv)
{
	static const struct gpu_test tests[] = {
		GPU_TEST(containers_map_what_can_be_exported, TEST_PAIR | TEST_CONTAINERS),
	};

	return gpu_tests_run(tests, ARRAY_SIZE(tests), argc, argv);
}
