# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The record of the released interface.

CI_CHECKS += check-abi
CI_PACKAGES += abigail-tools

ABI_SUBJECTS = $(LIBSHUNT) $(PLUGINS) $(LIBPORTS1) $(NCCL_PLUGIN) $(O)/obj/openmpi/libmpi-acx.a
ABI_ARGUMENTS = $(O) $(filter -I%,$(OPEN_MPI_PATHS))

.PHONY: abi-record check-abi

check-abi: $(ABI_SUBJECTS)
	@python3 -B tests/abi/hold.py check $(ABI_ARGUMENTS)
	@python3 -B tests/abi/test_planted.py $(ABI_ARGUMENTS)

abi-record: $(ABI_SUBJECTS)
	@python3 -B tests/abi/hold.py $(if $(OVERRULE),overrule,record) $(ABI_ARGUMENTS)
