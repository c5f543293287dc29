#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Jobs from torchrun's variables, over three network namespaces that reach only each other.
# shellcheck disable=SC2317 # `check` calls the cases.
if [ "${1-}" != inside ]; then
	exec unshare --user --map-root-user --net --mount "$0" inside
fi
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/common.sh"
hosts=3
unset SHUNT_NICS

make_hosts() (
	set -e
	mount -t tmpfs none /run
	ip link add bridge0 up type bridge
	for ((host = 0; host < hosts; host++)); do
		ip netns add "host$host"
		ip link add "port$host" up master bridge0 type veth peer name eth0 netns "host$host"
		ip -n "host$host" address add "192.0.2.$((host + 1))/24" dev eth0
		ip -n "host$host" address add "2001:db8::$((host + 1))/64" dev eth0 nodad
		ip -n "host$host" link set lo up
		ip -n "host$host" link set eth0 up
	done
	# Links come up in the background.
	for ((tries = 0; $(bridge link | grep -c forwarding) < hosts; tries++)); do
		((tries < 600))
		sleep 0.05
	done
	for ((host = 0; host < hosts; host++)); do
		ip -n "host$host" link show eth0 | grep -q 'state UP'
	done
)

# all_to_all RANKS BYTES NAME=VALUE..
all_to_all() {
	local ranks=$1 bytes=$2 rank pid pids=() status=0
	shift 2
	: >"$scratch/pairs"
	for ((rank = 0; rank < ranks; rank++)); do
		ip netns exec "host$((rank % hosts))" env RANK="$rank" WORLD_SIZE="$ranks" \
			MASTER_PORT=29500 "$@" timeout 120 "$alltoall" "$bytes" >>"$scratch/pairs" &
		pids+=($!)
	done
	for pid in "${pids[@]}"; do
		wait "$pid" || status=1
	done
	every_pair "$ranks" "$bytes" "$hosts" <"$scratch/pairs" && return "$status"
}

every_rank_names_the_secret() {
	! all_to_all 3 100 "$@" 2>"$scratch/log" && cat "$scratch/log" &&
		test "$(grep -c 'set SHUNT_SECRET_FILE' "$scratch/log")" = 3
}

make_hosts
# shellcheck disable=SC2181 # Within a condition, `set -e` would do nothing.
(($? == 0)) || exit
(umask 077 && echo "a secret for this test alone" >"$scratch/secret")
check "shm within a namespace, and tcp between them" all_to_all 6 1000000 MASTER_ADDR=192.0.2.1 \
	SHUNT_SECRET_FILE="$scratch/secret"
check "likewise with a master on IPv6" all_to_all 6 100 MASTER_ADDR=2001:db8::1 \
	SHUNT_SECRET_FILE="$scratch/secret"
check "with no secret every rank fails" every_rank_names_the_secret MASTER_ADDR=192.0.2.1
finish
