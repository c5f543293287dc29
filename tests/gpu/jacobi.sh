#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The Jacobi example on a real GPU: some jobs under tests/gpu/with-mps, and others without.
# shellcheck source=tests/gpu/jobs.sh
. "$(dirname "$0")/jobs.sh"
# No count of ranks here divides the edge. The small grid's faces go without a handshake.
large=("$build/examples/jacobi" 67 20) small=("$build/examples/jacobi" 13 20)

# Two ranks have the same neighbour on both sides. Only three can tell left from right.
if [ -n "${CUDA_MPS_PIPE_DIRECTORY-}" ]; then
	start_job "alone" 1 mapped "${large[@]}"
	start_job "2 ranks, mapped" 2 mapped "${large[@]}"
	start_job "3 ranks, mapped" 3 mapped "${small[@]}"
	start_job "8 ranks, mapped" 8 mapped "${large[@]}"
	start_job "4 ranks, proxy over shm" 4 "proxy over shm" SHUNT_CHANNEL_PATH=proxy "${large[@]}"
	start_job "2 ranks over tcp" 2 "proxy over tcp" SHUNT_PLUGINS=tcp "${large[@]}"
else
	start_job "2 ranks, time-sliced over shm" 2 "proxy over shm" "${large[@]}"
	start_job "4 ranks, time-sliced over tcp" 4 "proxy over tcp" SHUNT_PLUGINS=tcp "${small[@]}"
fi
wait
for job in "${!names[@]}"; do
	check "Jacobi: ${names[job]}" job_verified "$job"
done
echo "# $SECONDS s"
finish
