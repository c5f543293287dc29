/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One descriptor that stands for many, and for a timer. */
#ifndef LINK_POLLER_H
#define LINK_POLLER_H

#include "util/compiler.h"

struct poller_watch {
	/* May free any watch, this one too, once it is removed. */
	void (*readable)(struct poller_watch *watch);
};

struct poller {
	int fd, timer;
	struct poller_watch timer_watch;
	bool timer_is_set;
};

/* poller_destroy() undoes it, even if it fails. */
int poller_init(struct poller *poller);
void poller_destroy(struct poller *poller);

int poller_add(struct poller *poller, int fd, struct poller_watch *watch);
/* Calls the watch when the descriptor is writable instead. */
int poller_add_writable(struct poller *poller, int fd, struct poller_watch *watch);
/* While on, the watch is called only for what is new, not for as long as it is readable. */
void poller_set_edge(struct poller *poller, int fd, struct poller_watch *watch, bool on);
void poller_remove(struct poller *poller, int fd);

/* Makes the descriptor readable after this long; 0 takes that back. */
void poller_set_timer(struct poller *poller, uint64_t ns);

/* Waits for one watch to be readable, and calls it. Returns whether there was one. */
bool poller_run(struct poller *poller, int timeout_ms);

#endif
