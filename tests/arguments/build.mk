# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Bad arguments that are refused alike on every plug-in.

arguments_OBJECTS := $(call objects,tests/gpu/driver.c tests/job/fixture.c tests/transport/fixture.c)
arguments_NEEDS := $(O)/cuda-double/libcuda.so.1
$(eval $(call suite,arguments))

TESTS += $(arguments_TESTS)
tests: $(arguments_TESTS)
