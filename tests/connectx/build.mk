# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The model ConnectX, which is preloaded under the real libibverbs and libmlx5.

CONNECTX := $(O)/tests/connectx/libconnectx.so
# $(call on_connectx,PLUGINS): the settings that put a program on the model.
on_connectx = LD_PRELOAD=$(abspath $(CONNECTX)) SHUNT_NICS=model0,lo SHUNT_PLUGINS=$(1)

# It is loaded into programs that have no sanitizer too, and its dlsym() needs a tail call.
$(O)/obj/tests/connectx/model/%.o $(CONNECTX): override CFLAGS += -O2 -fno-sanitize=all

$(CONNECTX): $(call objects,$(wildcard tests/connectx/model/*.c)) tests/connectx/make-sysfs
	$(call quiet,LINK) $(LINK) -shared -Wl,-z,defs $(filter %.o,$^) -ldl -o $@
	@tests/connectx/make-sysfs $(@D)
