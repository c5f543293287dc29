// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gathering cards under torchrun's variables.
 *
 * Rank 0 empties the roll and posts a notice with a random round number. The others append their
 * cards, marked with that number, and read the roll once the notice says that it is complete. A
 * store outlives jobs, programs and restarts, so a notice may be old: a rank believes a roll only
 * if its own card is there, and appends again whenever the round changes.
 * TORCHELASTIC_RESTART_COUNT would not do instead, since each host counts only its own failures.
 */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job/rank_set.h"
#include "job/seal.h"
#include "job/store.h"
#include "transport/connect.h"
#include "transport/worker.h"
#include "util/secret.h"
#include "util/settings.h"

#define MAX_RUN_ID 255
/* Pauses between polls double from the first of these to the second, or more in a large job. */
#define FIRST_PAUSE_NS NS_PER_MS
#define LONGEST_PAUSE_NS (32 * NS_PER_MS)
#define PAUSE_NS_PER_RANK (200 * NS_PER_US)
/* A store that is given less time than this is not blamed for its silence. */
#define ANSWER_NS (100 * NS_PER_MS)
/* How long rank 0 stays to tell the others that the job cannot start. */
#define REFUSAL_NS NS_PER_S

enum verdict {
	ROLL_OPEN,
	ROLL_COMPLETE,
	ROLL_REFUSED
};

struct notice {
	uint64_t round;
	uint32_t verdict;
	/* The entries that count, once the roll is complete. */
	uint32_t nr_entries;
	/* Who is missing, or why it is refused. */
	char text[256];
};

struct entry {
	uint64_t round;
	struct card card;
};

struct sealed_notice {
	struct seal seal;
	struct notice notice;
};

struct sealed_entry {
	struct seal seal;
	struct entry entry;
};

struct meeting {
	struct shunt_job *job;
	struct store store;
	uint8_t key[SIPHASH_KEY_BYTES];
	/* The round that we take part in on this connection, or 0. */
	uint64_t round;
	/* The entries of that round's roll that have been taken, and the cards among them. */
	uint32_t nr_entries, nr_cards;
	/* Rank 0's last. */
	struct notice posted;
	/* What a timeout will report: the ranks that are awaited, or else what stands in the way.
	 */
	char awaited[sizeof(((struct notice *)0)->text)], obstacle[ERROR_TEXT_BYTES];
	/* The error is one that trying again would not mend. */
	bool is_hopeless;
};

static int missing_variable(const char *name)
{
	return fail(
		-EINVAL,
		"%s is not set, though others of RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT are",
		name);
}

static int read_number(const char *name, int least, int most)
{
	const char *text = setting_text(name);
	char *end;
	long value;

	if (!text)
		return missing_variable(name);
	value = strtol(text, &end, 10);
	if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
		return fail(-EINVAL, "%s is '%.64s'; it must be a number from %d to %d", name, text,
			    least, most);
	return value;
}

static bool open_entry(const struct meeting *meeting, const void *bytes, struct card *card)
{
	struct sealed_entry sealed;

	memcpy(&sealed, bytes, sizeof(sealed));
	if (!seal_open(meeting->key, &sealed.seal, &sealed.entry, sizeof(sealed.entry)))
		return false;
	*card = sealed.entry.card;
	return sealed.entry.round == meeting->round;
}

static bool admits(struct store *store, const void *entry)
{
	struct card card;

	return open_entry(container_of(store, struct meeting, store), entry, &card);
}

static int prepare(struct meeting *meeting, const struct shunt_job_attr *attr)
{
	const char *run_id = setting_text("TORCHELASTIC_RUN_ID") ?: "";
	int port = read_number("MASTER_PORT", 1, UINT16_MAX);
	struct store *store = &meeting->store;
	uint8_t secret[LINK_SECRET_BYTES] = {};
	int agent_serves, has_secret;

	store->host = setting_text("MASTER_ADDR");
	if (!store->host)
		return missing_variable("MASTER_ADDR");
	if (port < 0)
		return port;
	if (strlen(run_id) > MAX_RUN_ID)
		return fail(-EINVAL, "TORCHELASTIC_RUN_ID is longer than %d bytes", MAX_RUN_ID);
	agent_serves = setting_switch("TORCHELASTIC_USE_AGENT_STORE", false);
	if (agent_serves < 0)
		return agent_serves;
	has_secret = read_secret(meeting->job->worker->context, attr->secret, secret);
	if (has_secret < 0)
		return has_secret;
	if (!has_secret)
		log_info(
			"without SHUNT_SECRET_FILE, whoever reaches port %d of %s can join the job",
			port, store->host);
	store->job = meeting->job;
	store->settings = meeting->job->worker->context->settings;
	store->port = port;
	for (int key = 0; key < NR_STORE_KEYS; key++)
		snprintf(store->keys[key], STORE_KEY_BYTES, "/shunt/1/%zu/%s/%s/%s", strlen(run_id),
			 run_id, attr->name, key == KEY_ROLL ? "roll" : "notice");
	seal_key(secret, store->keys[KEY_ROLL], meeting->key);
	store->entry_bytes = sizeof(struct sealed_entry);
	/* Ranks that dial again append again. */
	store->max_roll_bytes = (4 * meeting->job->size + 64) * store->entry_bytes;
	store->may_serve = !meeting->job->rank && !agent_serves;
	store->is_unguarded = !has_secret && !agent_serves;
	store->admits = admits;
	return 0;
}

static int give_up(struct meeting *meeting, int error)
{
	meeting->is_hopeless = true;
	return error;
}

static int write_entry(struct meeting *meeting, enum store_verb verb)
{
	struct shunt_job *job = meeting->job;
	struct sealed_entry sealed = { .entry = { meeting->round, job->cards[job->rank] } };
	int error = seal_close(meeting->key, &sealed.seal, &sealed.entry, sizeof(sealed.entry));

	return error ?: store_write(&meeting->store, verb, KEY_ROLL, &sealed, sizeof(sealed));
}

/* Forgets all cards but our own. */
static void begin_round(struct meeting *meeting, uint64_t round)
{
	struct shunt_job *job = meeting->job;

	meeting->round = round;
	meeting->nr_entries = 0;
	meeting->nr_cards = 1;
	for (int rank = 0; rank < job->size; rank++)
		if (rank != job->rank)
			job->cards[rank].size = 0;
}

static int rank_is_taken(uint32_t rank)
{
	return fail(
		-EEXIST,
		"two processes have RANK %u; if they are of two jobs, give each its own MASTER_PORT",
		rank);
}

static int take_card(struct meeting *meeting, const struct card *card)
{
	struct shunt_job *job = meeting->job;
	struct card *known;

	if (card->size != (uint32_t)job->size || card->rank >= card->size)
		return fail(-EINVAL, "WORLD_SIZE is %d for rank %d, but %u for rank %u", job->size,
			    job->rank, card->size, card->rank);
	known = &job->cards[card->rank];
	/* A second card from one worker is its second try. */
	if (known->size && memcmp(&card->worker, &known->worker, sizeof(card->worker)) != 0)
		return rank_is_taken(card->rank);
	meeting->nr_cards += !known->size;
	if (card->rank != (uint32_t)job->rank)
		*known = *card;
	return 0;
}

/* Takes the cards from the roll as it was last read, up to entry number `end`. */
static int take_cards(struct meeting *meeting, size_t end)
{
	const struct store_value *roll = &meeting->store.values[KEY_ROLL];
	const size_t step = sizeof(struct sealed_entry);
	struct card card;
	int error = 0;

	end = min_u64(end, roll->length / step);
	for (; !error && meeting->nr_entries < end; meeting->nr_entries++)
		if (open_entry(meeting, roll->bytes + meeting->nr_entries * step, &card))
			error = take_card(meeting, &card);
	return error;
}

/* Returns 1, or 0 and says in meeting->obstacle why there is none. */
static int read_notice(struct meeting *meeting, struct notice *notice)
{
	const struct store_value *value = &meeting->store.values[KEY_NOTICE];
	int error = store_read(&meeting->store, KEY_NOTICE);
	struct sealed_notice sealed;

	if (error)
		return error;
	meeting->obstacle[0] = 0;
	if (!value->length)
		return 0;
	memcpy(&sealed, value->bytes, min_u64(value->length, sizeof(sealed)));
	if (value->length != sizeof(sealed) ||
	    !seal_open(meeting->key, &sealed.seal, &sealed.notice, sizeof(sealed.notice))) {
		strcpy(meeting->obstacle,
		       "the rank 0 there has another secret; see SHUNT_SECRET_FILE");
		return 0;
	}
	*notice = sealed.notice;
	tame_text(notice->text, sizeof(notice->text));
	return 1;
}

/* Reads it back, which shows that the store has it, and that no other rank 0 is at work. */
static int post(struct meeting *meeting, enum verdict verdict, const char *text)
{
	struct sealed_notice sealed = { .notice = { meeting->round, verdict,
						    meeting->nr_entries } };
	struct notice found = {};
	int result = 0;

	snprintf(sealed.notice.text, sizeof(sealed.notice.text), "%.255s", text);
	if (memcmp(&sealed.notice, &meeting->posted, sizeof(meeting->posted)) != 0) {
		meeting->posted = sealed.notice;
		result = seal_close(meeting->key, &sealed.seal, &sealed.notice, sizeof(found));
		result = result ?:
				  store_write(&meeting->store, STORE_SET, KEY_NOTICE, &sealed,
					      sizeof(sealed));
	}
	result = result ?: read_notice(meeting, &found);
	if (result < 0 || (result && found.round == meeting->round))
		return result < 0 ? result : 0;
	return give_up(meeting, rank_is_taken(0));
}

/* Returns once no rank needs our server any more, if we have one. */
static int serve_on(struct meeting *meeting, uint64_t until)
{
	int error = 0;

	while (!error && server_has_ranks(&meeting->store) && clock_ns() < until)
		error = server_run(&meeting->store, until);
	return error;
}

static int refuse(struct meeting *meeting, int error)
{
	char why[sizeof(meeting->posted.text)];

	snprintf(why, sizeof(why), "%.255s", shunt_last_error());
	if (!post(meeting, ROLL_REFUSED, why))
		serve_on(meeting, min_u64(clock_ns() + REFUSAL_NS, meeting->job->deadline));
	return give_up(meeting, fail(error, "%s", why));
}

/* One poll of rank 0. Returns 1 once it has all the cards. */
static int lead(struct meeting *meeting)
{
	struct shunt_job *job = meeting->job;
	struct rank_set missing = {};
	uint64_t round = 0;
	int error = 0;

	if (!meeting->round) {
		error = random_bytes(&round, sizeof(round));
		begin_round(meeting, round | 1);
		error = error ?: write_entry(meeting, STORE_SET);
	}
	error = error ?: store_read(&meeting->store, KEY_ROLL);
	if (error)
		return error;
	error = take_cards(meeting, SIZE_MAX);
	if (error)
		return refuse(meeting, error);
	for (int rank = 0; rank < job->size; rank++)
		if (!job->cards[rank].size)
			rank_set_add(&missing, rank);
	if (missing.count)
		return post(meeting, ROLL_OPEN, rank_set_format(&missing, meeting->awaited));
	return post(meeting, ROLL_COMPLETE, "") ?: serve_on(meeting, job->deadline) ?: 1;
}

static int read_roll(struct meeting *meeting, const struct notice *notice)
{
	struct shunt_job *job = meeting->job;
	int error = store_read(&meeting->store, KEY_ROLL);

	if (error)
		return error;
	/* A complete roll has a card for our rank, and this fails unless it is ours. */
	error = take_cards(meeting, notice->nr_entries);
	if (error)
		return give_up(meeting, error);
	if (meeting->nr_cards == (uint32_t)job->size && meeting->nr_entries == notice->nr_entries)
		return 1;
	return fail(-EPROTO, "somebody has changed the job's entries in the store");
}

/* One poll of any other rank. Returns 1 once it has all the cards. */
static int follow(struct meeting *meeting)
{
	struct notice notice = {};
	int result = read_notice(meeting, &notice);

	if (result <= 0)
		return result;
	if (notice.round != meeting->round && notice.verdict == ROLL_OPEN) {
		begin_round(meeting, notice.round);
		return write_entry(meeting, STORE_APPEND);
	}
	if (notice.round != meeting->round) {
		snprintf(meeting->obstacle, sizeof(meeting->obstacle), "the last job there %s%s",
			 notice.verdict == ROLL_COMPLETE ?
				 "began with another process in this rank" :
				 "failed: ",
			 notice.text);
		return 0;
	}
	if (notice.verdict == ROLL_REFUSED)
		return give_up(meeting, fail(-ECONNABORTED, "rank 0 gave up: %s", notice.text));
	if (notice.verdict == ROLL_COMPLETE)
		return read_roll(meeting, &notice);
	memcpy(meeting->awaited, notice.text, sizeof(notice.text));
	return 0;
}

static int poll_once(struct meeting *meeting)
{
	struct store *store = &meeting->store;

	if (!store->is_connected && !store->server) {
		int error = store_open(store);

		if ((error == -EACCES && store->may_serve) ||
		    (error == -EPERM && store->is_unguarded))
			return give_up(meeting, error);
		if (error)
			return error;
		meeting->round = 0;
	}
	return meeting->job->rank ? follow(meeting) : lead(meeting);
}

static int timed_out(const struct meeting *meeting)
{
	const struct shunt_job *job = meeting->job;
	const char *awaited = job->rank ? "rank 0" : "the other ranks";

	return fail(-ETIMEDOUT,
		    "waited %d ms for %s to join the job at MASTER_ADDR %.128s, MASTER_PORT %u%s%s",
		    job->timeout_ms, meeting->awaited[0] ? meeting->awaited : awaited,
		    meeting->store.host, meeting->store.port, meeting->obstacle[0] ? ": " : "",
		    meeting->obstacle);
}

/* The store may not be there yet, or be about to make way for another, so most errors are retried.
 */
static int gather(struct meeting *meeting)
{
	struct shunt_job *job = meeting->job;
	uint64_t longest = max_u64(LONGEST_PAUSE_NS, job->size * PAUSE_NS_PER_RANK);

	for (uint64_t pause = FIRST_PAUSE_NS;; pause = min_u64(2 * pause, longest)) {
		bool is_hurried = clock_ns() + ANSWER_NS > job->deadline;
		int result = poll_once(meeting);

		if (result > 0)
			return 0;
		if (meeting->is_hopeless || error_is_shortage(result))
			return result;
		if (result && !(result == -ETIMEDOUT && is_hurried))
			snprintf(meeting->obstacle, sizeof(meeting->obstacle), "%s",
				 shunt_last_error());
		if (result)
			store_close(&meeting->store);
		result = store_idle(&meeting->store, min_u64(clock_ns() + pause, job->deadline));
		if (result)
			return result;
		if (clock_ns() >= job->deadline)
			return timed_out(meeting);
	}
}

int torch_join(struct shunt_job *job, const struct shunt_job_attr *attr)
{
	struct meeting meeting = { .job = job };
	int size = read_number("WORLD_SIZE", 1, JOB_MAX_RANKS);
	int rank = size < 0 ? size : read_number("RANK", 0, size - 1);
	int error = rank < 0 ? rank : job_place(job, rank, size);

	if (error || size == 1)
		return error ?: job_assemble(job);
	log_info("RANK and WORLD_SIZE say that this is rank %d of %d", rank, size);
	error = prepare(&meeting, attr) ?: gather(&meeting);
	/* No rank gets past the assembly before rank 0 is in it, so all find the port free again.
	 */
	if (rank || meeting.store.server)
		store_close(&meeting.store);
	error = error ?: job_assemble(job);
	/* Every rank has read the addresses, and nobody else should. */
	if (!error && meeting.store.is_connected &&
	    !store_write(&meeting.store, STORE_SET, KEY_ROLL, NULL, 0))
		store_read(&meeting.store, KEY_ROLL);
	store_close(&meeting.store);
	return error;
}
