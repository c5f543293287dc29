// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Tampering with what is on its way from one end to the other. */
#include "fuzz/rig/tamper.h"

#include <stdlib.h>
#include <string.h>

#include "fuzz/rig/world.h"
#include "util/compiler.h"

#define REMEMBERED 16
#define REMEMBERED_BYTES 1024
#define MAX_RESIZED (70 * KIB)
/* Past this, a `value` of EDIT_REPEAT asks for a flood. */
#define FEW_COPIES 4
#define MAX_COPIES 1100

static struct {
	uint64_t nr_sent;
	struct {
		size_t length;
		uint8_t bytes[REMEMBERED_BYTES];
	} past[REMEMBERED];

	size_t nr_edits;
	struct {
		uint64_t due_at;
		struct step step;
	} edits[MAX_STEPS];
} media[NR_MEDIA];

static bool has_struck;

void tamper_stop(void)
{
	for (int medium = 0; medium < NR_MEDIA; medium++)
		media[medium].nr_edits = 0;
}

void tamper_restart(void)
{
	tamper_stop();
	for (int medium = 0; medium < NR_MEDIA; medium++)
		media[medium].nr_sent = 0;
	has_struck = false;
}

void tamper_note(void)
{
	has_struck = true;
}

bool has_tampered(void)
{
	return has_struck;
}

static void plan(enum medium medium, const struct step *step)
{
	size_t at = media[medium].nr_edits;

	if (at == MAX_STEPS)
		return;
	media[medium].edits[at].due_at = media[medium].nr_sent + step->which;
	media[medium].edits[at].step = *step;
	media[medium].nr_edits++;
}

void edit_cable(const struct step *step)
{
	plan(MEDIUM_CABLE, step);
}

void edit_socket(const struct step *step)
{
	plan(MEDIUM_SOCKET, step);
}

void edit_record(const struct step *step)
{
	plan(MEDIUM_RECORD, step);
}

struct parcel parcel_gather(const struct iovec *pieces, size_t count)
{
	struct parcel parcel = { .copies = 1 };
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += pieces[i].iov_len;
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an empty one has no byte. */
	parcel.bytes = malloc(length);
	for (size_t i = 0; i < count; parcel.length += pieces[i++].iov_len)
		if (pieces[i].iov_len)
			memcpy(parcel.bytes + parcel.length, pieces[i].iov_base, pieces[i].iov_len);
	return parcel;
}

void edit_in_place(void *bytes, size_t length, const struct step *step)
{
	static const uint8_t widths[] = {
		[EDIT_SET_8] = 1,  [EDIT_SET_16] = 2, [EDIT_SET_32] = 4, [EDIT_SET_64] = 8,
		[EDIT_ADD_32] = 4, [EDIT_ADD_64] = 8, [EDIT_FILL] = 1,
	};
	enum edit edit = step->how % NR_EDITS % ARRAY_SIZE(widths);
	size_t width = widths[edit], offset;
	uint64_t word = 0;

	if (length < width)
		return;
	has_struck = true;
	offset = step->where / width % (length / width) * width;
	if (edit == EDIT_FILL) {
		memset((char *)bytes + offset, (uint8_t)step->value, length - offset);
		return;
	}
	if (edit >= EDIT_ADD_32)
		memcpy(&word, (char *)bytes + offset, width);
	word += step->value;
	memcpy((char *)bytes + offset, &word, width);
}

static void resize(struct parcel *parcel, size_t length)
{
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): an empty one has no byte. */
	uint8_t *bytes = calloc(length, 1);

	memcpy(bytes, parcel->bytes, min_u64(length, parcel->length));
	free(parcel->bytes);
	parcel->bytes = bytes;
	parcel->length = length;
	parcel->held_back = 0;
}

static void apply(enum medium medium, struct parcel *parcel, const struct step *step)
{
	uint64_t nr_known = min_u64(media[medium].nr_sent, REMEMBERED);
	uint64_t earlier = media[medium].nr_sent - 1 - step->value % REMEMBERED % nr_known;
	const __typeof__(media->past[0]) *past = &media[medium].past[earlier % REMEMBERED];
	size_t word = step->value / REMEMBERED * sizeof(uint64_t) % REMEMBERED_BYTES;
	struct step borrowed = { .how = EDIT_SET_64, .where = step->where };

	switch (step->how % NR_EDITS) {
	case EDIT_BORROW:
		if (word + sizeof(uint64_t) <= past->length)
			memcpy(&borrowed.value, past->bytes + word, sizeof(uint64_t));
		edit_in_place(parcel->bytes, parcel->length, &borrowed);
		break;
	case EDIT_REPLAY:
		resize(parcel, past->length);
		memcpy(parcel->bytes, past->bytes, past->length);
		break;
	case EDIT_RESIZE:
		resize(parcel, step->where % MAX_RESIZED);
		break;
	case EDIT_GROW:
		resize(parcel, min_u64(parcel->length + (int8_t)step->value, MAX_RESIZED));
		break;
	case EDIT_REPEAT:
		parcel->copies = step->value == MAX_COPIES && parcel->length <= REMEMBERED_BYTES ?
					 MAX_COPIES :
					 step->value % FEW_COPIES;
		break;
	case EDIT_HOLD:
		parcel->held_back = parcel->length - step->where % (parcel->length ?: 1);
		break;
	case EDIT_BREAK:
		parcel->breaks = true;
		break;
	case EDIT_DESCRIPTORS:
		parcel->has_bad_descriptors = true;
		parcel->nr_descriptors = step->where;
		parcel->descriptor_kind = step->value;
		break;
	default:
		edit_in_place(parcel->bytes, parcel->length, step);
	}
}

bool tamper(enum medium medium, struct parcel *parcel)
{
	uint64_t number = media[medium].nr_sent++;
	__typeof__(media->past[0]) *past = &media[medium].past[number % REMEMBERED];
	bool is_edited = false;

	world_note_activity();
	past->length = min_u64(parcel->length, REMEMBERED_BYTES);
	memcpy(past->bytes, parcel->bytes, past->length);
	for (size_t i = 0; i < media[medium].nr_edits; i++) {
		if (media[medium].edits[i].due_at == number) {
			apply(medium, parcel, &media[medium].edits[i].step);
			is_edited = true;
		}
	}
	has_struck |= is_edited;
	return is_edited;
}

void tamper_record(void *bytes, size_t length)
{
	struct parcel parcel = parcel_gather(&(struct iovec){ bytes, length }, 1);

	tamper(MEDIUM_RECORD, &parcel);
	memcpy(bytes, parcel.bytes, min_u64(length, parcel.length));
	free(parcel.bytes);
}
