// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Made-up hosts: network namespaces that reach only each other. */
#include "support/hosts.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

static int current_host, suite_hosts[2];
static unsigned int own_turn;
static bool has_begun, is_mixed;

static bool write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

bool unshare_somehow(int flags)
{
	char users[32], groups[32];

	snprintf(users, sizeof(users), "0 %u 1", geteuid());
	snprintf(groups, sizeof(groups), "0 %u 1", getegid());
	if (!(flags & CLONE_NEWUSER) && !unshare(flags))
		return true;
	return !unshare(flags | CLONE_NEWUSER) && write_text("/proc/self/setgroups", "deny") &&
	       write_text("/proc/self/uid_map", users) && write_text("/proc/self/gid_map", groups);
}

void hosts_begin(void)
{
	if (!unshare_somehow(CLONE_NEWNET)) {
		perror("this test needs network namespaces, and cannot make one");
		_exit(1);
	}
	has_begun = true;
	unsetenv("SHUNT_NICS");
}

int host_create(void)
{
	require(has_begun && !unshare(CLONE_NEWNET));
	current_host = open("/proc/thread-self/ns/net", O_RDONLY);
	require(current_host > 0);
	host_ip(current_host, "link set lo up");
	return current_host;
}

void host_enter(int host)
{
	if (host == ANY_HOST || host == current_host)
		return;
	require(!setns(host, CLONE_NEWNET));
	current_host = host;
}

static void run_ip(const char *commands, size_t length)
{
	int input[2], status;
	pid_t pid;

	require(!pipe2(input, O_CLOEXEC) && write(input[1], commands, length) == (ssize_t)length);
	close(input[1]);
	pid = fork();
	require(pid >= 0);
	if (!pid) {
		dup2(input[0], STDIN_FILENO);
		execlp("ip", "ip", "-batch", "-", NULL);
		execl("/usr/sbin/ip", "ip", "-batch", "-", NULL);
		perror("this test needs ip, of the package iproute2");
		_exit(1);
	}
	close(input[0]);
	require(waitpid(pid, &status, 0) == pid && !status);
}

void host_ip(int host, const char *format, ...)
{
	char commands[1024];
	va_list args;
	int length;

	va_start(args, format);
	length = vsnprintf(commands, sizeof(commands), format, args);
	va_end(args);
	require(has_begun && length < (int)sizeof(commands));
	for (char *part = commands; (part = strchr(part, ';'));)
		*part = '\n';
	commands[length] = '\n';
	host_enter(host);
	run_ip(commands, length + 1);
}

void host_set(int host, const char *setting, const char *value)
{
	char path[128];

	require(has_begun);
	host_enter(host);
	snprintf(path, sizeof(path), "/proc/sys/net/%s", setting);
	require(write_text(path, value));
}

void host_await_interface(int host, const char *name, bool is_running)
{
	uint64_t deadline = test_now_ms() + TEST_TIMEOUT_MS;
	struct ifreq interface = {};
	int fd;

	host_enter(host);
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	snprintf(interface.ifr_name, sizeof(interface.ifr_name), "%s", name);
	for (;;) {
		require(!ioctl(fd, SIOCGIFFLAGS, &interface) && test_now_ms() < deadline);
		if (!!(interface.ifr_flags & IFF_RUNNING) == is_running)
			break;
		test_sleep_us(1000);
	}
	close(fd);
}

void hosts_link(int first, int second, const char *name)
{
	/* ip has inherited the descriptor. */
	host_ip(first, "link add %s up type veth peer name %s netns /proc/self/fd/%d", name, name,
		second);
	host_ip(second, "link set %s up", name);
	host_await_interface(first, name, true);
	host_await_interface(second, name, true);
}

bool test_spans_hosts(void)
{
	return suite_hosts[0];
}

int host_of_end(unsigned int nth)
{
	/* A process that has given up root stays where it is. */
	return geteuid() ? ANY_HOST : suite_hosts[(own_turn + nth) % 2];
}

const char *plugin_of_end(unsigned int nth)
{
	return is_mixed ? (own_turn + nth) % 2 ? "mlx5" : "ibverbs" : NULL;
}

void hosts_place_child(unsigned int nth)
{
	own_turn += nth + 1;
	host_enter(host_of_end(0));
}

__attribute__((constructor)) static void make_suite_hosts(void)
{
	const char *wanted = getenv("SHUNT_TEST_HOSTS");

	is_mixed = !strcmp(getenv("SHUNT_TEST_MIXED") ?: "", "1");
	if (!wanted || (strcmp(wanted, "1") != 0 && strcmp(wanted, "2") != 0))
		return;
	hosts_begin();
	suite_hosts[0] = host_create();
	suite_hosts[1] = host_create();
	hosts_link(suite_hosts[0], suite_hosts[1], "eth0");
	for (int i = 1; i >= 0; i--)
		host_ip(suite_hosts[i], "address add 192.0.2.%d/24 dev eth0", i + 1);
	setenv("SHUNT_NICS", "eth0", 1);
	if (*wanted == '1')
		return;
	hosts_link(suite_hosts[0], suite_hosts[1], "eth1");
	for (int i = 1; i >= 0; i--)
		host_ip(suite_hosts[i], "address add 198.51.100.%d/24 dev eth1", i + 1);
	setenv("SHUNT_NICS", "eth0,eth1", 1);
}

bool enter_own_mounts(void)
{
	return unshare_somehow(CLONE_NEWNS) && !mount("none", "/", "", MS_REC | MS_PRIVATE, NULL);
}
