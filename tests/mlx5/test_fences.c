// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The order of the plug-in's stores and fences on x86-64, which the model cannot see. Each call is
 * run an instruction at a time, and what it does is written down as a line of words.
 */
#include <signal.h>
#include <ucontext.h>

#include "mlx5/rig.h"
#include "support/unit.h"
#include "util/compiler.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)

#define TRAP_FLAG 0x100
#define WATCHED_BYTES 512
#define UNWRITTEN 0xa5

enum {
	RING,
	RECORD,
	REGISTER,
	NR_PLACES
};

static struct place {
	const char *word;
	const volatile uint8_t *at;
	size_t length, last_changed;
	uint8_t before[WATCHED_BYTES];
} places[NR_PLACES];

static char steps[256];
static const char *last_word;
static bool is_stepping;

static void note(const char *word)
{
	if (word != last_word && strlen(steps) + strlen(word) < sizeof(steps))
		memcpy(steps + strlen(steps), word, strlen(word) + 1);
	last_word = word;
}

static void look_at(struct place *place)
{
	for (size_t i = 0; i < place->length; i++) {
		if (place->at[i] == place->before[i])
			continue;
		note(place == &places[REGISTER] && i < place->last_changed ? "backwards " :
									     place->word);
		place->before[i] = place->at[i];
		place->last_changed = i;
	}
}

static void after_instruction(int number, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	const uint8_t *next = (const uint8_t *)registers[REG_RIP];

	for (int i = 0; i < NR_PLACES; i++)
		look_at(&places[i]);
	if (next[0] == 0x0f && next[1] == 0xae && next[2] == 0xf8)
		note("sfence ");
	registers[REG_EFL] &= ~TRAP_FLAG;
	registers[REG_EFL] |= READ_ONCE(is_stepping) ? TRAP_FLAG : 0;
}

static void watch(int which, const char *word, void *at, size_t length)
{
	places[which] = (struct place){ .word = word, .at = at, .length = length };
	if (which != RECORD)
		memset(at, UNWRITTEN, length);
	memcpy(places[which].before, at, length);
}

static void start_stepping(void)
{
	const struct sigaction action = { .sa_sigaction = after_instruction,
					  .sa_flags = SA_SIGINFO };

	*steps = 0;
	last_word = NULL;
	assert_ok(sigaction(SIGTRAP, &action, NULL));
	WRITE_ONCE(is_stepping, true);
	raise(SIGTRAP);
}

static void expect_steps(int result, const char *expected)
{
	WRITE_ONCE(is_stepping, false);
	barrier();
	assert_ok(result);
	assert_string_equal(steps, expected);
}

static void check_send(struct ours *ours, size_t length, bool is_chain)
{
	static char message[128];
	const struct mlx5dv_qp *qp = &ours->rings.qp;
	const struct shunt_sge sge = { message, length, 0 };
	struct shunt_send_wr last = { .sges = &sge, .nr_sges = 1, .flags = SHUNT_SEND_INLINE };
	struct shunt_send_wr first = last;
	size_t next_block = be32toh(qp->dbrec[MLX5_SND_DBR]);

	first.next = is_chain ? &last : NULL;
	watch(RING, "wqe ", (char *)qp->sq.buf + next_block * qp->sq.stride, WATCHED_BYTES);
	watch(RECORD, "record ", &qp->dbrec[MLX5_SND_DBR], sizeof(*qp->dbrec));
	watch(REGISTER, "register ", qp->bf.reg, 2 * (size_t)qp->bf.size);
	start_stepping();
	expect_steps(shunt_post_send(ours->qp, &first, NULL), "wqe record sfence register sfence ");
}

static void a_send_is_written_then_recorded_then_rung(void **state)
{
	const struct shape shape = { 16, 1, 128, 64, .has_srq = false };
	struct ours ours;

	for (int is_shared = 0; is_shared < 2; is_shared++) {
		meddling.refuses_thread_domains = is_shared;
		ours_open(&ours, &shape);
		/* Of these two only the second can go the express way. */
		check_send(&ours, 8, false);
		check_send(&ours, 8, false);
		check_send(&ours, 128, false);
		check_send(&ours, 8, true);
		ours_close(&ours);
	}
	meddling.refuses_thread_domains = false;
}

static void check_receive(bool has_srq)
{
	const struct shape shape = { 4, 1, 8, 64, .has_srq = has_srq };
	const struct shunt_sge sge = { steps, 8, 1 };
	const struct shunt_recv_wr wr = { .sges = &sge, .nr_sges = 1 };
	const size_t link = sizeof(struct mlx5_wqe_srq_next_seg);
	struct ours ours;
	const struct rings *rings = &ours.rings;

	ours_open(&ours, &shape);
	watch(RING, "wqe ", has_srq ? (char *)rings->srq.buf + link : rings->qp.rq.buf,
	      sizeof(struct mlx5_wqe_data_seg));
	watch(RECORD, "record ", has_srq ? rings->srq.dbrec : &rings->qp.dbrec[MLX5_RCV_DBR],
	      sizeof(__be32));
	places[REGISTER].length = 0;
	start_stepping();
	expect_steps(has_srq ? shunt_post_srq_recv(ours.srq, &wr, NULL) :
			       shunt_post_recv(ours.qp, &wr, NULL),
		     "wqe record ");
	ours_close(&ours);
}

static void a_receive_is_written_then_recorded(void **state)
{
	check_receive(false);
	check_receive(true);
}

static void arming_is_recorded_then_rung(void **state)
{
	const struct shape shape = { 4, 1, 8, 64, .has_srq = false };
	struct ours ours;

	ours_open(&ours, &shape);
	ours.rings.cq.dbrec[1] = UINT32_MAX;
	places[RING].length = 0;
	watch(RECORD, "record ", &ours.rings.cq.dbrec[1], sizeof(__be32));
	watch(REGISTER, "register ", (char *)ours.rings.cq.cq_uar + MLX5_CQ_DOORBELL,
	      sizeof(uint64_t));
	start_stepping();
	expect_steps(shunt_cq_arm(ours.cq), "record sfence register sfence ");
	ours_close(&ours);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_send_is_written_then_recorded_then_rung),
		cmocka_unit_test(a_receive_is_written_then_recorded),
		cmocka_unit_test(arming_is_recorded_then_rung),
	};

	return run_selected_tests(tests, argc, argv);
}

#else

static void fences_are_in_order(void **state)
{
	print_message("Stepping takes the trap flag of x86-64, and no ThreadSanitizer.\n");
	skip();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(fences_are_in_order) };

	return run_selected_tests(tests, argc, argv);
}

#endif
