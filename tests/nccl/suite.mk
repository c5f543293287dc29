# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The NCCL plug-in, driven as NCCL does: on the default plug-in, on tcp and on a model of a NIC.

nccl_OBJECTS := $(call objects,tests/gpu/driver.c tests/topo/machine.c tests/transport/pins.c)
nccl_NEEDS = $(NCCL_PLUGIN) $(FAKENIC) $(O)/cuda-double/libcuda.so.1

RERUNS += nccl_tcp nccl_fakenic
NCCL_ON_ANY_PLUGIN := $(O)/tests/nccl-calls $(O)/tests/nccl-failures
rerun_nccl_tcp = SHUNT_PLUGINS=tcp $(NCCL_ON_ANY_PLUGIN)
rerun_nccl_fakenic = $(ON_FAKENIC) $(NCCL_ON_ANY_PLUGIN)
