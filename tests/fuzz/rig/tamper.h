/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tampering with what is on its way from one end to the other. */
#ifndef TESTS_FUZZ_TAMPER_H
#define TESTS_FUZZ_TAMPER_H

#include <sys/uio.h>

#include "fuzz/rig/target.h"

enum medium {
	/* Messages of the cable plug-in. */
	MEDIUM_CABLE,
	/* Writes to any socket. */
	MEDIUM_SOCKET,
	/* What a program passes on, before any seal: keys, cards, handles and addresses. */
	MEDIUM_RECORD,
	NR_MEDIA,
};

/* A step's `how`. Unless it says otherwise, `where` is an offset, rounded down to the width. */
enum edit {
	EDIT_SET_8,
	EDIT_SET_16,
	EDIT_SET_32,
	EDIT_SET_64,
	EDIT_ADD_32,
	EDIT_ADD_64,
	/* From `where` to the end, with the low byte of `value`. */
	EDIT_FILL,
	/* A word of an earlier parcel: `value` is how long ago, and above that which word. */
	EDIT_BORROW,
	/* The parcel of `value` ago takes its place. */
	EDIT_REPLAY,
	/* To `where` bytes. */
	EDIT_RESIZE,
	/* It arrives `value` times, which may be never. */
	EDIT_REPEAT,
	/* On a stream, what follows `where` comes later. A cable delivers nothing from here on. */
	EDIT_HOLD,
	/* The connection breaks after it. */
	EDIT_BREAK,
	/* On a Unix socket, `where` descriptors of the kind `value` come with it. */
	EDIT_DESCRIPTORS,
	/* By the low byte of `value`, which is signed. */
	EDIT_GROW,
	NR_EDITS,
};

struct parcel {
	/* From malloc(), and of just this length, so that reading past it is caught. */
	uint8_t *bytes;
	size_t length;
	unsigned int copies;
	size_t held_back;
	bool breaks, has_bad_descriptors;
	uint32_t nr_descriptors;
	uint64_t descriptor_kind;
};

struct parcel parcel_gather(const struct iovec *pieces, size_t count);

/* Applies the edits that are due, and returns whether there were any. */
bool tamper(enum medium medium, struct parcel *parcel);
/* The same for a record, which keeps its length. */
void tamper_record(void *bytes, size_t length);
/* Applies a step's edit now, as far as it leaves the length alone. */
void edit_in_place(void *bytes, size_t length, const struct step *step);

void tamper_restart(void);
/* Drops the edits that have yet to be applied. */
void tamper_stop(void);
/* For a target that has done harm by other means. */
void tamper_note(void);
/* Until it has, everything must work. */
bool has_tampered(void);

/* Verbs. Each edits the parcel that follows the next `which`. */
verb_fn edit_cable, edit_socket, edit_record;

#endif
