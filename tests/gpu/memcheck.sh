#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Channels under compute-sanitizer's memcheck, on a real GPU and without MPS.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/gpu/jobs.sh
. "$(dirname "$0")/jobs.sh"
PATH=$PATH:$(dirname "$(realpath "$(command -v "${NVCC:-nvcc}")")"):/usr/local/cuda/bin
memcheck=(compute-sanitizer --tool memcheck --print-limit 0)
api_error='^=* Program hit '

# The programs check all their own CUDA calls, so one that fails unnoticed is a probe by Shunt.
is_clean() {
	local log failed=0

	job_verified "$1" || failed=1
	for log in "$scratch/job$1".*; do
		grep -q "ERROR SUMMARY: $(grep -c "$api_error" "$log") error" "$log" && continue
		echo "Rank ${log##*.} has errors in kernels, or no summary:"
		grep -E '^=+ [^ ]' "$log" | grep -v "$api_error" | head -n 20
		failed=1
	done
	return "$failed"
}

check "compute-sanitizer, from the CUDA toolkit, is on the PATH" compute-sanitizer --version
((!failures)) || finish

for path in mapped proxy; do
	run=(SHUNT_CHANNEL_PATH="$path" "${memcheck[@]}")
	start_job "a ring of one, $path" 1 $path "${run[@]}" "$build/tests/cuda-memcheck"
	start_job "a ring of two, $path" 2 $path "${run[@]}" "$build/tests/cuda-memcheck"
	start_job "strided faces, $path" 1 $path "${run[@]}" "$build/examples/jacobi" 49 1
done
wait
for job in "${!names[@]}"; do
	if why=$(grep -ihm1 -o 'Device not supported.*' "$scratch/job$job.0"); then
		echo "ok $((++cases)) - memcheck: ${names[job]} # SKIP compute-sanitizer says: $why"
	else
		check "memcheck: ${names[job]}" is_clean "$job"
	fi
done
grep -h "$api_error" "$scratch"/job* | sort | uniq -c | sed 's/^/# not counted:/'
echo "# $SECONDS s"
finish
