#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Jobs that run side by side, since CUDA takes a second to start. Each rank prints a line that ends
# as in "verified; path to rank 1: mapped".
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/../job/common.sh"
export SHUNT_NICS=lo SHUNT_CHANNEL_TIMEOUT=30
unset SHUNT_CHANNEL_PATH SHUNT_PLUGINS
names=() sizes=() paths=()
# Below the ports that the kernel hands out.
port=$((20000 + $$ % 500 * 20))

# start_job NAME RANKS PATH [VARIABLE=VALUE..] COMMAND..: one rank runs with no launcher's variables.
start_job() {
	local job=${#names[@]} ranks=$2 rank variables

	names+=("$1") sizes+=("$2") paths+=("$3")
	shift 3
	while ((++port)) && grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6}; do :; done
	for ((rank = 0; rank < ranks; rank++)); do
		variables=(RANK="$rank" WORLD_SIZE="$ranks" MASTER_ADDR=127.0.0.1 MASTER_PORT="$port")
		((ranks > 1)) || variables=()
		{
			timeout -k 5 90 env "${variables[@]}" "$@"
			echo "exit status $?"
		} >"$scratch/job$job.$rank" 2>&1 &
	done
}

# job_verified JOB: shows what its ranks printed, and whether each ended well, on the job's path.
job_verified() {
	local rank log failed=0

	for ((rank = 0; rank < sizes[$1]; rank++)); do
		log=$scratch/job$1.$rank
		head -n 60 "$log" | sed "s/^/rank $rank: /"
		if ! grep -q "verified; path to rank [0-9]*: ${paths[$1]}" "$log" ||
			! grep -qx 'exit status 0' "$log"; then
			echo "Rank $rank did not verify its data on the path '${paths[$1]}' and exit with 0."
			failed=1
		fi
	done
	return "$failed"
}
