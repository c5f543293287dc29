// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * RDMA and atomics, done in the requester's system call.
 *
 * The peer's pages are touched in short stretches, each under the locks and after a new check of
 * the key. The requester's own pages are faulted in between stretches, with no lock held.
 */
#include <linux/highmem.h>
#include <linux/nospec.h>
#include <linux/pagemap.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/uaccess.h>

#include "loop.h"

#define STRETCH_BYTES SZ_64K

struct transfer {
	struct loop_qp *qp;
	u64 key;
	u32 right;
	u64 remote; /* the next byte */
	u64 left; /* of all pieces */
};

/* On success the peer and its region stay in place until leave_region(). */
static struct loop_mr *enter_region(const struct transfer *t)
{
	struct loop_qp *qp = t->qp;
	struct loop_mr *mr = ERR_PTR(-ECONNRESET);

	read_lock(&qp->lock);
	if (qp->peer) {
		read_lock(&qp->peer->pd->lock);
		mr = loop_mr_check(qp->peer->pd, t->key, t->remote, t->left, t->right);
		if (mr) {
			/* Speculation must not run past the checks of either side's addresses. */
			barrier_nospec();
			__release(&qp->peer->pd->lock);
			__release(&qp->lock);
			return mr;
		}
		read_unlock(&qp->peer->pd->lock);
		mr = ERR_PTR(-EACCES);
	}
	read_unlock(&qp->lock);
	return mr;
}

static void leave_region(const struct transfer *t)
{
	__acquire(&t->qp->lock);
	__acquire(&t->qp->peer->pd->lock);
	read_unlock(&t->qp->peer->pd->lock);
	read_unlock(&t->qp->lock);
}

static void *map_byte(const struct loop_mr *mr, u64 address)
{
	return kmap_local_page(mr->pages[PFN_DOWN(address) - PFN_DOWN(mr->address)]) +
	       offset_in_page(address);
}

/* Returns the bytes moved, which is short if the requester's buffer faults. */
static size_t copy_stretch(const struct transfer *t, const struct loop_mr *mr, void __user *local,
			   size_t length)
{
	size_t done = 0, missed = 0;

	pagefault_disable();
	while (done < length && !missed) {
		u64 remote = t->remote + done;
		size_t part = min_t(size_t, length - done, PAGE_SIZE - offset_in_page(remote));
		void *theirs = map_byte(mr, remote);

		if (t->right == SHUNT_LOOP_REMOTE_WRITE)
			missed = __copy_from_user_inatomic(theirs, local + done, part);
		else
			missed = __copy_to_user_inatomic(local + done, theirs, part);
		kunmap_local(theirs);
		done += part - missed;
	}
	pagefault_enable();
	return done;
}

static bool fault_in(const struct transfer *t, void __user *local, size_t length)
{
	if (t->right == SHUNT_LOOP_REMOTE_WRITE)
		return fault_in_readable(local, length) < length;
	return fault_in_writeable(local, length) < length;
}

static int copy_piece(struct transfer *t, void __user *local, u64 length)
{
	while (length) {
		size_t wanted = min_t(u64, length, STRETCH_BYTES), done;
		struct loop_mr *mr = enter_region(t);

		if (IS_ERR(mr))
			return PTR_ERR(mr);
		done = copy_stretch(t, mr, local, wanted);
		leave_region(t);

		t->remote += done;
		t->left -= done;
		local += done;
		length -= done;
		if (done < wanted && !fault_in(t, local, wanted - done))
			return -EFAULT;
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
	return 0;
}

static int copy_pieces(struct transfer *t, unsigned int count)
{
	struct shunt_loop_piece pieces[SHUNT_LOOP_MAX_PIECES];
	unsigned int i;
	int err = 0;

	if (count > SHUNT_LOOP_MAX_PIECES)
		return -EINVAL;
	count = array_index_nospec(count, SHUNT_LOOP_MAX_PIECES + 1);
	for (i = 0; i < count; i++) {
		pieces[i].address = READ_ONCE(t->qp->queue->pieces[i].address);
		pieces[i].length = READ_ONCE(t->qp->queue->pieces[i].length);
		if (check_add_overflow(t->left, pieces[i].length, &t->left))
			return -EACCES;
		if (!access_ok(u64_to_user_ptr(pieces[i].address), pieces[i].length))
			return -EFAULT;
	}
	for (i = 0; i < count && !err; i++)
		err = copy_piece(t, u64_to_user_ptr(pieces[i].address), pieces[i].length);
	return err;
}

static int do_atomic(struct transfer *t, const struct shunt_loop_request *request, u64 *old_value)
{
	struct loop_mr *mr;
	atomic64_t *target;

	if (!IS_ALIGNED(t->remote, sizeof(u64)))
		return -EINVAL;
	t->left = sizeof(u64);
	mr = enter_region(t);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	target = map_byte(mr, t->remote);
	if (request->opcode == SHUNT_LOOP_FETCH_ADD)
		*old_value = atomic64_fetch_add(request->operand, target);
	else
		*old_value = atomic64_cmpxchg(target, request->compare, request->operand);
	kunmap_local(target);
	leave_region(t);
	return 0;
}

static int execute(struct loop_qp *qp, const struct shunt_loop_request *request, u64 *old_value)
{
	struct transfer t = { .qp = qp, .key = request->key, .remote = request->remote };

	if (!READ_ONCE(qp->peer))
		return -ECONNRESET;

	switch (request->opcode) {
	case SHUNT_LOOP_READ:
		t.right = SHUNT_LOOP_REMOTE_READ;
		return copy_pieces(&t, request->nr_pieces);
	case SHUNT_LOOP_WRITE:
		t.right = SHUNT_LOOP_REMOTE_WRITE;
		return copy_pieces(&t, request->nr_pieces);
	case SHUNT_LOOP_FETCH_ADD:
	case SHUNT_LOOP_COMPARE_SWAP:
		t.right = SHUNT_LOOP_REMOTE_ATOMIC;
		return do_atomic(&t, request, old_value);
	default:
		return -EINVAL;
	}
}

void loop_execute(struct loop_qp *qp)
{
	struct shunt_loop_request request = qp->queue->request;
	u64 old_value = 0;
	int status;

	/* The owner can rewrite the queue at any time: from here on only the copy is used. */
	barrier_data(&request);
	status = execute(qp, &request, &old_value);
	loop_cq_complete(qp, request.sequence, status, old_value);
}
