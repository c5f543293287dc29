/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Made-up hosts: network namespaces that reach only each other. A host is a descriptor of its
 * namespace. A socket stays on the host where it was made, so one thread can act for several.
 */
#ifndef TESTS_SUPPORT_HOSTS_H
#define TESTS_SUPPORT_HOSTS_H

#include <stdbool.h>

/* Wherever the thread happens to be. */
#define ANY_HOST 0

/* unshare(), inside a new user namespace if that is asked for or needed. */
bool unshare_somehow(int flags);
/* The same for mounts, which then stay its own. */
bool enter_own_mounts(void);

/* Leaves this machine's network for good. Call it first, before any thread starts. */
void hosts_begin(void);
/* It has only loopback. The thread is then on it. */
int host_create(void);
void host_enter(int host);
/* Runs ip(8) there; semicolons part its commands. */
void host_ip(int host, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Writes a file under its /proc/sys/net. */
void host_set(int host, const char *setting, const char *value);
/* Joins them by a cable whose ends are both called `name`, and waits until it carries. */
void hosts_link(int first, int second, const char *name);
/* Returns once the interface is, or is not, ready for traffic. */
void host_await_interface(int host, const char *name, bool is_running);

/*
 * With SHUNT_TEST_HOSTS=1 a program starts with two hosts, joined by eth0, on which the fixtures
 * place their ends in turn. With 2, eth1 joins them too. Otherwise these do nothing.
 */
bool test_spans_hosts(void);
/* The host of this process's `nth` open end. */
int host_of_end(unsigned int nth);
/* Likewise, with SHUNT_TEST_MIXED=1 the ends take ibverbs and mlx5 in turn. Otherwise NULL. */
const char *plugin_of_end(unsigned int nth);
/* For child_start(): moves a new process to the host after that of its `nth` elder sibling. */
void hosts_place_child(unsigned int nth);

#endif
