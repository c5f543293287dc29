#!/bin/sh
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Prints why shunt_kverbs cannot be built for a kernel, or nothing: obstacle.sh HEADERS RELEASE
# SHUNT_SYSROOT is the root of the system on which that kernel is installed, if not this one.
root=${SHUNT_SYSROOT:-}
config=$1/include/config/auto.conf

# They replace ib_core with one whose structures differ from those in the kernel's headers.
has_ofed() {
	for folder in "$root"/usr/src/ofa_kernel* "$root"/usr/src/mlnx-ofed-kernel*; do
		[ -d "$folder" ] && return
	done
	for folder in updates extra weak-updates; do
		find "$root/lib/modules/$1/$folder" -name 'ib_core.ko*' 2>/dev/null | grep -q . && return
	done
}

if ! grep -qs '^CONFIG_INFINIBAND=' "$config"; then
	echo "the kernel has no ib_core (CONFIG_INFINIBAND)"
elif ! grep -q '^CONFIG_INFINIBAND_USER_MEM=' "$config"; then
	echo "its ib_core cannot register user memory (CONFIG_INFINIBAND_USER_MEM)"
elif has_ofed "$2"; then
	echo "MLNX_OFED or DOCA replaces the ib_core of the kernel; use the ibverbs plug-in"
fi
