# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What the verbs tests need beyond their own folder's C files: mock plug-ins, and a GPU driver.

MOCK_DIR := $(O)/tests/mock-plugins
MOCK_DEPENDENCY := $(MOCK_DIR)/libmockdependency.so
MOCK_NAMES := native boastful endless load_fails new_abi no_call no_dependency no_device \
	no_symbol no_table short_descriptor short_table
MOCK_LINK = $(CC) $(SHUNT_CPPFLAGS) $(SHUNT_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared

$(MOCK_DEPENDENCY): tests/verbs/mocks/dependency.c
	$(call quiet,LINK) $(MOCK_LINK) $< -o $@

$(MOCK_DIR)/shunt-no_symbol.so: MOCK_FLAGS := -DMOCK_NEEDS_MORE
$(MOCK_DIR)/shunt-no_dependency.so: MOCK_FLAGS := -DMOCK_NEEDS_MORE -L$(MOCK_DIR) -lmockdependency

$(MOCK_DIR)/shunt-%.so: tests/verbs/mocks/mock.c $(wildcard include/shunt/*.h) | $(MOCK_DEPENDENCY)
	$(call quiet,LINK) $(MOCK_LINK) -DMOCK_NAME='"$*"' $< $(MOCK_FLAGS) -o $@

$(O)/tests/verbs-loader: | $(MOCK_NAMES:%=$(MOCK_DIR)/shunt-%.so)

$(O)/tests/verbs-gpu_memory: $(call objects,tests/gpu/driver.c) | $(O)/cuda-double/libcuda.so.1
