// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The conformance suite between two guests. */
#include "twins/twin.h"
#include "verbs/fixture.h"

#define PAGE_BYTES 4096
#define SMALL_SIZES 192
#define SMALL_STRIDE 7

WRAP(next_edge_size);
WRAP(settle);
WRAP(shunt_cq_poll);
WRAP(shunt_cq_wait);
WRAP(shunt_mr_deregister);
WRAP(shunt_mr_register);
WRAP(shunt_mr_rkey);
WRAP(shunt_post_recv);
WRAP(shunt_post_send);
WRAP(shunt_post_srq_recv);
WRAP(shunt_qp_abort);
WRAP(shunt_qp_get_address);
WRAP(shunt_qp_connect);
WRAP(shunt_qp_destroy);
WRAP(status_after);
WRAP(stays_empty);

/*
 * A call that a peer can notice first waits until the twin has checked all that came before it.
 * That takes long, so it is left out within a run of sends, and before most receives.
 */
static __thread bool is_sending, expects_silence;

static void keep_in_step(const char *step)
{
	twin_exchange(step, NULL, 0, NULL, NULL);
	is_sending = expects_silence = false;
}

/* One guest tries every small size. Here each costs several crossings. */
bool twin_next_edge_size(size_t *index, size_t *size)
{
	if (*index > 1 && *index < SMALL_SIZES)
		*index += SMALL_STRIDE - 1;
	return real_next_edge_size(index, size);
}

void twin_settle(struct end *end)
{
	keep_in_step(__func__);
	real_settle(end);
	expects_silence = true;
}

bool twin_stays_empty(struct end *end, struct shunt_cq *cq)
{
	keep_in_step(__func__);
	expects_silence = true;
	return real_stays_empty(end, cq);
}

int twin_shunt_mr_deregister(struct shunt_mr *mr)
{
	keep_in_step(__func__);
	return real_shunt_mr_deregister(mr);
}

int twin_shunt_qp_abort(struct shunt_qp *qp)
{
	keep_in_step(__func__);
	return real_shunt_qp_abort(qp);
}

int twin_shunt_qp_destroy(struct shunt_qp *qp)
{
	keep_in_step(__func__);
	return real_shunt_qp_destroy(qp);
}

int twin_shunt_qp_connect(struct shunt_qp *qp, const struct shunt_qp_address *address)
{
	keep_in_step(__func__);
	return real_shunt_qp_connect(qp, address);
}

static void before_receive(void)
{
	if (expects_silence)
		keep_in_step(__func__);
	is_sending = false;
}

int twin_shunt_post_recv(struct shunt_qp *qp, const struct shunt_recv_wr *wr,
			 const struct shunt_recv_wr **bad)
{
	before_receive();
	return real_shunt_post_recv(qp, wr, bad);
}

int twin_shunt_post_srq_recv(struct shunt_srq *srq, const struct shunt_recv_wr *wr,
			     const struct shunt_recv_wr **bad)
{
	before_receive();
	return real_shunt_post_srq_recv(srq, wr, bad);
}

int twin_shunt_qp_get_address(struct shunt_qp *qp, struct shunt_qp_address *address)
{
	int error = real_shunt_qp_get_address(qp, address);

	twin_swap(address);
	return error;
}

/* The tests ask for a key before they register more. */
static __thread struct {
	const struct shunt_mr *mr;
	uintptr_t address;
} newest;

int twin_shunt_mr_register(struct shunt_pd *pd, void *address, size_t length, uint32_t access,
			   struct shunt_mr **mr)
{
	int error = real_shunt_mr_register(pd, address, length, access, mr);

	newest.mr = error ? NULL : *mr;
	newest.address = (uintptr_t)address;
	return error;
}

/* The upper half, which a NIC's key leaves free, says how many pages on the twin's region lies. */
uint64_t twin_shunt_mr_rkey(const struct shunt_mr *mr)
{
	struct {
		uint64_t rkey, address;
	} region = { real_shunt_mr_rkey(mr), newest.address };
	int64_t pages;

	twin_swap(&region);
	pages = (int64_t)(region.address - newest.address) / PAGE_BYTES;
	require(mr == newest.mr && region.rkey <= UINT32_MAX && pages == (int32_t)pages);
	require(newest.address + pages * PAGE_BYTES == region.address);
	return (uint64_t)pages << 32 | region.rkey;
}

/* No test has a key in any request but the first of a chain. */
int twin_shunt_post_send(struct shunt_qp *qp, const struct shunt_send_wr *wr,
			 const struct shunt_send_wr **bad)
{
	struct shunt_send_wr moved;

	if (!is_sending)
		keep_in_step(__func__);
	is_sending = true;
	if (!wr || !wr->rkey)
		return real_shunt_post_send(qp, wr, bad);
	require(!bad);
	moved = *wr;
	moved.remote += ((int64_t)wr->rkey >> 32) * PAGE_BYTES;
	moved.rkey = (uint32_t)wr->rkey;
	return real_shunt_post_send(qp, &moved, NULL);
}

/* How many completions come before an overrun is each device's own affair. */
static __thread bool is_overrun;

int twin_status_after(struct end *end, struct shunt_qp *qp, int status)
{
	status = real_status_after(end, qp, status);
	is_overrun = status == -EOVERFLOW;
	return status;
}

/* It is the twin's completion that tells when RDMA is done with the memory here. */
static int after_poll(const struct shunt_wc *wc, int count)
{
	if (count == -EOVERFLOW)
		is_overrun = false;
	if (count <= 0 || is_overrun)
		return count;
	if (wc->opcode >= SHUNT_WR_WRITE && wc->opcode < SHUNT_WR_RECV)
		keep_in_step(__func__);
	else
		is_sending = false;
	return count;
}

int twin_shunt_cq_poll(struct shunt_cq *cq, struct shunt_wc *wc, int max)
{
	return after_poll(wc, real_shunt_cq_poll(cq, wc, max));
}

int twin_shunt_cq_wait(struct shunt_cq *cq, struct shunt_wc *wc, int max, int timeout_ms)
{
	return after_poll(wc, real_shunt_cq_wait(cq, wc, max, timeout_ms));
}
