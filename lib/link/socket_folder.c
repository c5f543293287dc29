// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Unix sockets in a folder, which unlike abstract ones reach across network namespaces. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "link/local.h"
#include "util/fork.h"
#include "util/log.h"

#define PREFIX "shunt-"
#define FILE_NAME_LENGTH (sizeof(PREFIX) - 1 + 2 * SHUNT_LOCAL_NAME_BYTES)

_Static_assert(SHUNT_SOCKET_DIR_BYTES + 1 + FILE_NAME_LENGTH <=
		       sizeof((struct sockaddr_un){}.sun_path),
	       "a socket's path fits its address");

socklen_t local_address(const char *folder, const uint8_t *name, struct sockaddr_un *address)
{
	char *end = address->sun_path;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	end += folder ? sprintf(end, "%s/", folder) : 1;
	end += sprintf(end, PREFIX);
	for (int i = 0; i < SHUNT_LOCAL_NAME_BYTES; i++)
		end += sprintf(end, "%02x", name[i]);
	return end - (char *)address;
}

/* The probe is of another type, so a living owner refuses it differently, and never sees it. */
static bool is_ownerless(int probe, const struct sockaddr_un *address)
{
	return connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	       errno == ECONNREFUSED;
}

static void remove_if_stale(int probe, const char *folder, const char *file)
{
	/* bind() makes the file a moment before the socket can be found through it. */
	const struct timespec moment = { .tv_nsec = 2000000 };
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat found;

	if (strlen(file) != FILE_NAME_LENGTH || strncmp(file, PREFIX, strlen(PREFIX)) != 0)
		return;
	sprintf(address.sun_path, "%s/%.*s", folder, (int)FILE_NAME_LENGTH, file);
	if (lstat(address.sun_path, &found) || !S_ISSOCK(found.st_mode) ||
	    !is_ownerless(probe, &address))
		return;
	if (found.st_mtime >= time(NULL) - 1)
		nanosleep(&moment, NULL);
	if (is_ownerless(probe, &address) && !unlink(address.sun_path))
		log_info("removed %s, whose owner has died", address.sun_path);
}

static void remove_stale_sockets(const char *folder)
{
	int probe = fd_open(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	DIR *entries = probe < 0 ? NULL : opendir(folder);

	for (struct dirent *entry; entries && (entry = readdir(entries));)
		remove_if_stale(probe, folder, entry->d_name);
	if (entries)
		closedir(entries);
	fd_close(probe);
}

int local_listen_in_folder(const struct shunt_net_settings *settings,
			   const uint8_t name[SHUNT_LOCAL_NAME_BYTES])
{
	struct sockaddr_un address;
	socklen_t length = local_address(settings->socket_dir, name, &address);
	int fd;

	remove_stale_sockets(settings->socket_dir);
	fd = local_listen_at(&address, length);
	if (fd < 0)
		return fail(fd, "SHUNT_SOCKET_DIR is %s: %s", settings->socket_dir,
			    shunt_last_error());
	/* Containers often run as different users. The folder's mode and the secret guard it. */
	chmod(address.sun_path, 0666);
	return fd;
}

void local_unlisten_in_folder(const struct shunt_net_settings *settings,
			      const uint8_t name[SHUNT_LOCAL_NAME_BYTES], int fd)
{
	struct sockaddr_un address;

	if (fd < 0)
		return;
	local_address(settings->socket_dir, name, &address);
	unlink(address.sun_path);
	fd_close(fd);
}
