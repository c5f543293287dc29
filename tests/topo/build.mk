# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Beside the suite: real NCCL reads the files that shunt_topo writes.

GPU_SCRIPTS += tests/topo/real_nccl.py
check-gpu: $(O)/bin/shunt_topo
