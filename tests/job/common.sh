#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What the scripts that launch jobs share. They print TAP, and find programs in $SHUNT_TEST_BUILD.
set -u -o pipefail

build=$(realpath "${SHUNT_TEST_BUILD:-build}")
# shellcheck disable=SC2034
alltoall=$build/examples/alltoall
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
cases=0 failures=0
PATH=$PATH:/usr/sbin
exec </dev/null

# Launchers listen on every address, whichever they are told to use. So where the system allows it,
# this starts the script again in a network that has nothing but loopback.
confine_to_loopback() {
	local confined=(unshare --user --map-root-user --net
		sh -c 'ip link set lo up && exec "$@"' sh env SHUNT_TEST_CONFINED=1)

	if [ -z "${SHUNT_TEST_CONFINED-}" ] && "${confined[@]}" true 2>/dev/null; then
		rm -rf "$scratch"
		exec "${confined[@]}" "$0"
	fi
}

open_mpi() {
	local mpiexec

	mpiexec=$(command -v mpiexec.openmpi) || mpiexec=mpiexec
	SHUNT_NICS=lo timeout 120 "$mpiexec" --allow-run-as-root --oversubscribe --bind-to none \
		--host localhost --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader "$@"
}

# check NAME COMMAND..: a case, whose output is shown only if it fails.
check() {
	local name=$1
	shift
	if "$@" >"$scratch/case" 2>&1; then
		echo "ok $((++cases)) - $name"
	else
		echo "not ok $((++cases)) - $name"
		sed 's/^/# /' "$scratch/case"
		((++failures))
	fi
}

finish() {
	echo "1..$cases"
	exit $((failures > 0))
}

# every_pair RANKS BYTES HOSTS: the input is what alltoall prints when rank R is on host R % HOSTS.
every_pair() {
	local from to plugin

	for ((from = 0; from < $1; from++)); do
		for ((to = 0; to < $1; to++)); do
			plugin=tcp
			(((from - to) % $3)) || plugin=shm
			echo "$from -> $to: $2 bytes verified over $plugin"
		done
	done | sort >"$scratch/expected"
	sort | diff "$scratch/expected" -
}
