# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Beside the suite: PyTorch over the NCCL plug-in, on a real GPU.

.PHONY: check-nccl-gpu
check-nccl-gpu check-gpu: $(NCCL_PLUGIN)

check-nccl-gpu:
	@tests/nccl/pytorch.py $(NCCL_PLUGIN)
