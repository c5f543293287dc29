// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Fragments that probe.sh compiles, one at a time, to learn what the target kernel offers. */
#include <linux/eventfd.h>
#include <linux/mm.h>

void probe(struct vm_area_struct *vma, struct eventfd_ctx *eventfd);

void probe(struct vm_area_struct *vma, struct eventfd_ctx *eventfd)
{
#if defined(PROBE_GOOD)
	eventfd_ctx_put(eventfd);
#elif defined(PROBE_BAD)
	no_kernel_has_this(vma);
#elif defined(PROBE_VM_FLAGS_SET)
	vm_flags_set(vma, VM_IO);
	vm_flags_clear(vma, VM_IO);
#elif defined(PROBE_EVENTFD_SIGNAL_COUNT)
	eventfd_signal(eventfd, 1);
#endif
}
