// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading a peer's memory without its help, where the system allows it. */
#include <sys/uio.h>

#include "hca/shm/shm.h"
#include "util/secret.h"

/* One call moves less than 2 GiB. */
#define READ_MAX_BYTES GIB

/*
 * The same call reads the peer's token after the data. That proves that the process id still
 * names the peer, and that the peer had not closed the QP and reused its buffer.
 */
static int read_range(struct shm_qp *qp, void *to, uint64_t from, size_t length)
{
	uint8_t token[SHM_TOKEN_BYTES];
	struct iovec local[] = { { to, length }, { token, sizeof(token) } };
	struct iovec remote[] = { { (void *)(uintptr_t)from, length },
				  { (void *)(uintptr_t)qp->hello.token_address, sizeof(token) } };
	ssize_t got = process_vm_readv(qp->peer_pid, local, 2, remote, 2, 0);

	if (got == (ssize_t)(length + sizeof(token)))
		return secrets_equal(token, qp->remote.token, sizeof(token)) ?
			       0 :
			       services->fail(-ECONNRESET, "the peer has closed its QP");
	if (got < 0 && errno == ESRCH)
		return services->fail(-ECONNRESET, "the peer has exited");
	if (got < 0 && errno == ENOMEM)
		return services->fail(-ENOMEM, "the kernel has no memory to read from process %d",
				      qp->peer_pid);
	if (got >= 0 || errno == EFAULT)
		return services->fail(-EFAULT, "cannot read %zu bytes at %#llx in process %d",
				      length, (unsigned long long)from, qp->peer_pid);
	return services->fail(
		-EPERM,
		"process_vm_readv() of process %d is refused (%m); see kernel.yama.ptrace_scope, the seccomp filter and PR_SET_DUMPABLE",
		qp->peer_pid);
}

int shm_read(struct shunt_hca_qp *base, const struct shunt_copy *copy)
{
	struct shm_qp *qp = to_shm_qp(base);
	uint64_t remote = copy->remote;

	if (copy->opcode != SHUNT_COPY_READ)
		return services->fail(-EPERM, "shm never writes a peer's private memory");
	if (!qp->peer_pid)
		return services->fail(-EPERM,
				      "the peer is another user's, or in another PID namespace");
	for (uint32_t i = 0; i < copy->nr_pieces; i++) {
		const struct shunt_copy_piece *piece = &copy->pieces[i];

		for (uint64_t done = 0; done < piece->length; done += READ_MAX_BYTES) {
			int error = read_range(qp, (char *)piece->local + done, remote + done,
					       min_u64(piece->length - done, READ_MAX_BYTES));

			if (error)
				return error;
		}
		remote += piece->length;
	}
	return 0;
}
