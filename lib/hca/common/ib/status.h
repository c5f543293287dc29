/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a NIC's status of a completion means to a program. */
#ifndef HCA_IB_STATUS_H
#define HCA_IB_STATUS_H

#include <shunt/verbs.h>
#include <stdbool.h>

#define IB_PEER_GONE_CAUSE \
	"the peer is gone, or gave no answer within SHUNT_RDMA's timeout and retries"

/* Linux's numbers, which libibverbs uses too. */
enum ib_wc_code {
	IB_WC_LOC_LEN_ERR = 1,
	IB_WC_LOC_QP_OP_ERR = 2,
	IB_WC_LOC_PROT_ERR = 4,
	IB_WC_WR_FLUSH_ERR = 5,
	IB_WC_LOC_ACCESS_ERR = 8,
	IB_WC_REM_INV_REQ_ERR = 9,
	IB_WC_REM_ACCESS_ERR = 10,
	IB_WC_REM_OP_ERR = 11,
	IB_WC_RETRY_EXC_ERR = 12,
	IB_WC_RNR_RETRY_EXC_ERR = 13,
};

/* Of a completion that has failed. */
static inline uint32_t ib_wc_status_of(uint32_t code, bool is_recv)
{
	switch (code) {
	case IB_WC_WR_FLUSH_ERR:
		return SHUNT_WC_FLUSHED;
	case IB_WC_LOC_LEN_ERR:
		return SHUNT_WC_LOCAL_LENGTH;
	case IB_WC_LOC_PROT_ERR:
		return SHUNT_WC_LOCAL_PROTECTION;
	/* Soft-RoCE reports a short receive by these two, and a bad key by the first as well. */
	case IB_WC_LOC_QP_OP_ERR:
		return is_recv ? SHUNT_WC_LOCAL_LENGTH : SHUNT_WC_GENERAL;
	case IB_WC_REM_INV_REQ_ERR:
		return is_recv ? SHUNT_WC_LOCAL_LENGTH : SHUNT_WC_REMOTE_INVALID_REQUEST;
	/* On a receive, these two are the peer's fault and not the receive's. */
	case IB_WC_LOC_ACCESS_ERR:
	case IB_WC_REM_ACCESS_ERR:
		return is_recv ? SHUNT_WC_FLUSHED : SHUNT_WC_REMOTE_ACCESS;
	case IB_WC_REM_OP_ERR:
		return SHUNT_WC_REMOTE_OPERATION;
	case IB_WC_RETRY_EXC_ERR:
	case IB_WC_RNR_RETRY_EXC_ERR:
		return SHUNT_WC_PEER_GONE;
	default:
		return SHUNT_WC_GENERAL;
	}
}

#endif
