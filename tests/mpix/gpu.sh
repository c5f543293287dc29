#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libmpi-acx under Open MPI on a real GPU, time-sliced and under MPS. rank.c explains the steps.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/../job/common.sh"
confine_to_loopback
ranks=$build/tests/mpix-openmpi kernels=$build/tests/mpix-kernels

# on_gpu MPIEXEC_ARGUMENT..: the kernels' test, and then what the arguments name.
on_gpu() {
	local failed=0

	[ ! -x "$kernels" ] || open_mpi -n 2 "$kernels" || failed=1
	open_mpi "$@" && return $failed
}

if [ "${1-}" = under-mps ]; then
	on_gpu -n 3 "$ranks" --real mapped brief mpi
	exit
fi
if [ ! -x "$ranks" ]; then
	echo "ok $((++cases)) - MPI-ACX # SKIP there is no Open MPI, or it lacks mpi.h"
	finish
fi

check "MPI-ACX: time-sliced, and bound to a core each" on_gpu -n 2 --bind-to core:overload-allowed \
	"$ranks" --real proxy brief SHUNT_PLUGINS=tcp proxy
if command -v nvidia-cuda-mps-control >/dev/null; then
	check "MPI-ACX: under MPS" "$(dirname "$0")/../gpu/with-mps" "$0" under-mps
else
	echo "ok $((++cases)) - MPI-ACX: under MPS # SKIP there is no nvidia-cuda-mps-control"
fi
finish
