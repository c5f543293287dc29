# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The kernel modules. 'make modules' builds them without writing to the source tree.
obj-m := shunt.o shunt_loop.o
shunt-y := $(addprefix kernel/broker/,event.o file.o hca.o ioctl.o map.o object.o pin.o quota.o)
shunt_loop-y := $(addprefix kernel/loop/,copy.o cq.o main.o mr.o qp.o)
shunt_kverbs-y := $(addprefix kernel/kverbs/,budget.o context.o cq.o main.o memory.o poller.o \
	port.o post.o qp_state.o queue.o)

no-kverbs := $(shell $(CONFIG_SHELL) $(src)/kernel/kverbs/obstacle.sh $(objtree) $(KERNELRELEASE))
ifeq ($(no-kverbs),)
obj-m += shunt_kverbs.o
else
always-y += kverbs-left-out
$(obj)/kverbs-left-out: FORCE
	@echo "Left out: shunt_kverbs.ko, because $(no-kverbs)."
endif

ccflags-y := -I$(src)/include -I$(src)/kernel/include -I$(src)/kernel -I$(obj)
clean-files := probes.h
targets += probes.h

quiet_cmd_probe = PROBE   $@
      cmd_probe = $(CONFIG_SHELL) $< $(CC) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(KBUILD_CPPFLAGS) \
		  $(KBUILD_CFLAGS) -include linux/compiler_types.h -DMODULE \
		  -DKBUILD_MODNAME=\"probe\" > $@

$(obj)/probes.h: $(src)/kernel/probe.sh $(src)/kernel/probe.c FORCE
	$(call if_changed,probe)

$(addprefix $(obj)/,$(shunt-y)): $(obj)/probes.h
