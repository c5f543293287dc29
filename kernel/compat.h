/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Every difference between kernels, as found by probe.sh. */
#ifndef SHUNT_COMPAT_H
#define SHUNT_COMPAT_H

#include <linux/eventfd.h>
#include <linux/mm.h>

#include "probes.h"

#if !defined(CONFIG_64BIT) || !defined(CONFIG_MMU_NOTIFIER) || !defined(CONFIG_EVENTFD)
#error "Shunt needs a 64-bit kernel with CONFIG_MMU_NOTIFIER and CONFIG_EVENTFD"
#endif

static inline void shunt_vma_change_flags(struct vm_area_struct *vma, unsigned long set,
					  unsigned long clear)
{
#ifdef HAVE_VM_FLAGS_SET
	vm_flags_set(vma, set);
	vm_flags_clear(vma, clear);
#else
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
#endif
}

static inline void shunt_eventfd_signal(struct eventfd_ctx *eventfd)
{
#ifdef HAVE_EVENTFD_SIGNAL_COUNT
	eventfd_signal(eventfd, 1);
#else
	eventfd_signal(eventfd);
#endif
}

#endif
