/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the mock driver and the broker's tests share. */
#ifndef MOCK_ABI_H
#define MOCK_ABI_H

#include <linux/types.h>

#define MOCK_DRIVER "mock"
#define MOCK_REVISION 3
#define MOCK_UNUSABLE "its firmware is too old"
#define MOCK_PAGE_BYTE 0x5a

/* Every object's blob, in and out. */
struct mock_blob {
	/* In: maps two pages of MOCK_PAGE_BYTE with these SHUNT_MAP_* flags, less MOCK_MAP. */
	__u32 flags;
	/* In: creation then fails with this errno. */
	__u32 fail;
	/* Input may end before these. */
	__aligned_u64 word;
	__aligned_u64 offset;
};

#define MOCK_BLOB_MIN 8
#define MOCK_MAP 0x80000000U
#define MOCK_READ_ONLY 0x1U
#define MOCK_KEEP_CONTENTS 0x4U

enum mock_doorbell {
	MOCK_CQ_EVENT,
	MOCK_OBJECT_EVENT,
	MOCK_PORT_EVENT,
};

#define MOCK_EVENT_DETAIL 7

#endif
