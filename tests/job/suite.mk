# SPDX-License-Identifier: MIT OR GPL-2.0-only
$(O)/tests/job-forgery: $(call objects,lib/job/seal.c lib/util/siphash.c)
