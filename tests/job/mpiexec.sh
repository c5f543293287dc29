#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Jobs under Debian's Open MPI, on loopback.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/common.sh"
confine_to_loopback
steps=$build/tests/job_steps

all_to_all() {
	open_mpi -n 16 "$alltoall" 200000 | every_pair 16 200000 1
}

# says WORDS ARGUMENT..: whether or not mpiexec, which may object to how a rank ended, succeeds.
says() {
	local words=$1
	shift
	open_mpi "$@" >"$scratch/said" 2>&1
	cat "$scratch/said"
	grep -qF "$words" "$scratch/said"
}

stray_variables() {
	open_mpi -n 2 -x RANK=0 -x WORLD_SIZE=1 "$alltoall" 8 | every_pair 2 8 1
}

check "a verified all-to-all among 16 ranks" all_to_all
check "jobs overlap, follow each other and survive a fork" \
	open_mpi -n 3 "$steps" join join leave leave fork join leave
check "a job within an MPI's life" \
	open_mpi -n 3 "$steps" mpi-init join mpi-compare leave mpi-finalize
check "an MPI within a job's life" \
	open_mpi -n 3 "$steps" join mpi-init mpi-compare mpi-finalize leave
check "an MPI between two jobs" open_mpi -n 3 "$steps" join leave mpi-init mpi-finalize join leave
check "PMIx outranks an inherited RANK" stray_variables
check "a timeout names the missing" says "for ranks 1 and 2 to join" \
	-n 1 "$steps" time-out : -n 2 sleep 5
check "jobs of different names do not mix" says "rank 1 joined another job" \
	-n 2 "$steps" join-another
# shellcheck disable=SC2016 # The rank's own shell expands it.
check "a rank without the server is no job of one" says "PMIx server cannot be used" \
	-n 2 bash -c 'unset "${!PMIX_SERVER_@}" "${!PMIX_SYSTEM_@}"; exec "$0"' "$alltoall"
finish
