# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The plug-in finds the mock's symbols in the test program, before those of libibverbs.

$(O)/tests/rdma-%: private SHUNT_CFLAGS += -rdynamic
$(O)/tests/rdma-memory: $(call objects,tests/gpu/driver.c) | $(O)/cuda-double/libcuda.so.1
