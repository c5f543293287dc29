/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Intrusive circular lists. */
#ifndef UTIL_LIST_H
#define UTIL_LIST_H

#include "util/compiler.h"

struct list_head {
	struct list_head *next, *prev;
};

static inline void list_init(struct list_head *head)
{
	head->next = head;
	head->prev = head;
}

/* On an entry that list_init() or list_del_init() has set, this tells that it is on no list. */
static inline bool list_empty(const struct list_head *head)
{
	return head->next == head;
}

static inline void list_add_tail(struct list_head *entry, struct list_head *head)
{
	struct list_head *last = head->prev;

	entry->next = head;
	entry->prev = last;
	last->next = entry;
	head->prev = entry;
}

#ifdef __clang_analyzer__
/* The analyser cannot know that an entry's neighbour is the head, and would find it again there. */
void list_del(struct list_head *entry);
struct list_head *list_first(const struct list_head *head);
#else
static inline struct list_head *list_first(const struct list_head *head)
{
	return head->next;
}

static inline void list_del(struct list_head *entry)
{
	struct list_head *next = entry->next, *prev = entry->prev;

	next->prev = prev;
	prev->next = next;
}
#endif

static inline void list_del_init(struct list_head *entry)
{
	list_del(entry);
	list_init(entry);
}

/* The entry is on a list or initialised. */
static inline void list_move_tail(struct list_head *entry, struct list_head *head)
{
	list_del(entry);
	list_add_tail(entry, head);
}

/* Moves all of `from` to the end of `to`. */
static inline void list_splice_tail_init(struct list_head *from, struct list_head *to)
{
	if (list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	list_init(from);
}

#define list_first_entry(head, type, member) container_of(list_first(head), type, member)
#define list_next_entry(pos, member) container_of((pos)->member.next, __typeof__(*(pos)), member)

#define list_for_each_entry(pos, head, member)                                                     \
	for ((pos) = list_first_entry(head, __typeof__(*(pos)), member); &(pos)->member != (head); \
	     (pos) = list_next_entry(pos, member))

/* The body may remove `pos`, and no other entry. */
#define list_for_each_entry_safe(pos, following, head, member)           \
	for ((pos) = list_first_entry(head, __typeof__(*(pos)), member), \
	    (following) = list_next_entry(pos, member);                  \
	     &(pos)->member != (head);                                   \
	     (pos) = (following), (following) = list_next_entry(pos, member))

#endif
