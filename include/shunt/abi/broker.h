/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The ioctls of /dev/shunt, shared by the broker and its client.
 *
 * One open file is one context on one HCA, and serves only the process that opened it. Reserved
 * fields must be zero.
 */
#ifndef SHUNT_ABI_BROKER_H
#define SHUNT_ABI_BROKER_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SHUNT_BROKER_ABI 1

#define SHUNT_BLOB_MAX 4096
#define SHUNT_ABI_NAME_MAX 32
#define SHUNT_ABI_WHY_MAX 256

/* An object may depend on objects of earlier kinds only. */
enum shunt_object_kind {
	SHUNT_OBJECT_CONTEXT,
	SHUNT_OBJECT_PD,
	SHUNT_OBJECT_CQ,
	SHUNT_OBJECT_MR,
	SHUNT_OBJECT_SRQ,
	SHUNT_OBJECT_QP,
	SHUNT_OBJECT_KINDS
};

/* The context's own handle. As a dependency it means "none". */
#define SHUNT_CONTEXT_HANDLE 0

/*
 * The first call on a file, and the one whose layout never changes. The broker always fills in
 * the range that it speaks, and fails with EPROTO if the client is outside it.
 */
struct shunt_abi_version {
	__u32 client;
	__u32 oldest;
	__u32 newest;
	__u32 reserved;
};

/* Opening the HCA takes CAP_SYS_RAWIO. */
#define SHUNT_HCA_ROOT_ONLY 0x1U

/* Describes the first HCA whose id is at least @id; ENOENT if there is none. Ids are not reused. */
struct shunt_abi_hca {
	__u32 id;
	__u32 flags;
	char name[SHUNT_ABI_NAME_MAX];
	char driver[SHUNT_ABI_NAME_MAX]; /* selects the plug-in */
	char bus_id[SHUNT_ABI_NAME_MAX]; /* empty for a software device */
	char unusable[SHUNT_ABI_WHY_MAX]; /* why it cannot be opened, or empty */
};

/* Has modprobe load a driver that has no HCA yet, by its alias. That there is none is no error. */
struct shunt_abi_driver {
	char name[SHUNT_ABI_NAME_MAX];
};

/*
 * Bytes that only a driver and its plug-in understand. For output, @length is the room on entry
 * and the driver's whole length on return; what does not fit is left off.
 */
struct shunt_abi_blob {
	__aligned_u64 data;
	__u32 length;
	__u32 revision;
};

/*
 *            reads                                         writes
 * CREATE     kind, hca or dependencies, event_fd, in       handle, and out if it has room
 * DESTROY    handle
 * DATA_IN    handle, in
 * DATA_OUT   handle                                        out
 */
struct shunt_abi_call {
	__u32 handle;
	__u32 kind;
	__u32 hca; /* context */
	__u32 pd; /* MR, SRQ, QP */
	__u32 send_cq; /* QP */
	__u32 recv_cq; /* QP */
	__u32 srq; /* QP, optional */
	__s32 event_fd; /* CQ: an eventfd that its events signal, or -1 */
	struct shunt_abi_blob in;
	struct shunt_abi_blob out;
	__aligned_u64 why; /* SHUNT_ABI_WHY_MAX bytes that take the reason for a failure, or 0 */
	__aligned_u64 reserved;
};

struct shunt_abi_doorbell {
	__u32 handle;
	__u32 value;
};

enum shunt_abi_event_type {
	SHUNT_ABI_EVENT_DEVICE_GONE = 1,
	SHUNT_ABI_EVENT_DEVICE_FATAL,
	SHUNT_ABI_EVENT_PORT_UP,
	SHUNT_ABI_EVENT_PORT_DOWN,
	SHUNT_ABI_EVENT_PORT_CHANGED,
	SHUNT_ABI_EVENT_OBJECT_ERROR,
	SHUNT_ABI_EVENT_OBJECT_NOTICE,
	SHUNT_ABI_EVENT_OVERFLOW, /* events were dropped: query the state again */
};

/* The file polls readable while one waits; each also signals the eventfd of every CQ. */
struct shunt_abi_event {
	__u32 type;
	__u32 handle; /* object events */
	__u32 detail; /* the port's number, or the driver's own code */
	__u32 reserved;
};

#define SHUNT_IOC_TYPE 0xBD
#define SHUNT_IOC_VERSION _IOWR(SHUNT_IOC_TYPE, 0, struct shunt_abi_version)
#define SHUNT_IOC_NEXT_HCA _IOWR(SHUNT_IOC_TYPE, 1, struct shunt_abi_hca)
#define SHUNT_IOC_CREATE _IOWR(SHUNT_IOC_TYPE, 2, struct shunt_abi_call)
#define SHUNT_IOC_DESTROY _IOWR(SHUNT_IOC_TYPE, 3, struct shunt_abi_call)
#define SHUNT_IOC_DATA_IN _IOWR(SHUNT_IOC_TYPE, 4, struct shunt_abi_call)
#define SHUNT_IOC_DATA_OUT _IOWR(SHUNT_IOC_TYPE, 5, struct shunt_abi_call)
#define SHUNT_IOC_DOORBELL _IOW(SHUNT_IOC_TYPE, 6, struct shunt_abi_doorbell)
#define SHUNT_IOC_NEXT_EVENT _IOR(SHUNT_IOC_TYPE, 7, struct shunt_abi_event)
#define SHUNT_IOC_LOAD_DRIVER _IOW(SHUNT_IOC_TYPE, 8, struct shunt_abi_driver)

#endif
