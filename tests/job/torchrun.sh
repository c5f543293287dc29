#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Jobs under the real torchrun, on loopback.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/common.sh"
confine_to_loopback
beside_torch=("$(dirname "$0")/beside_torch.py" "$build/lib/libshunt.so")
export SHUNT_NICS=lo GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

if ! command -v torchrun >/dev/null; then
	echo "ok $((++cases)) - jobs under torchrun # SKIP there is no torchrun on PATH"
	finish
fi

free_port() {
	python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

static() {
	timeout 200 torchrun --master-addr 127.0.0.1 --master-port "$(free_port)" "$@"
}

elastic() {
	timeout 200 torchrun --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --rdzv-conf is_host=1 \
		--local-addr 127.0.0.1 "$@"
}

# No rank begins before both launchers have started theirs.
two_jobs() {
	# shellcheck disable=SC2016 # The rank's own shell expands it.
	local gated=(--no-python sh -c 'touch "$0/gate$2"
		until [ -e "$0/gate1000" ] && [ -e "$0/gate2000" ]; do sleep 0.01; done
		exec "$1" "$2"' "$scratch" "$alltoall") first status=0

	static --nproc-per-node 4 "${gated[@]}" 1000 >"$scratch/first" &
	first=$!
	elastic --nproc-per-node 4 "${gated[@]}" 2000 >"$scratch/second" || status=1
	wait "$first" && every_pair 4 1000 1 <"$scratch/first" &&
		every_pair 4 2000 1 <"$scratch/second" && return "$status"
}

# The first try fails once it has used the store, and the second runs two programs.
restart() {
	# shellcheck disable=SC2016 # The rank's own shell expands it.
	static --nproc-per-node 3 --max-restarts 1 --no-python sh -c '"$0" 8 >/dev/null || exit
		[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && exec "$0" 64' "$alltoall" | every_pair 3 64 1
}

variables_only() {
	local first
	local -x WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT

	MASTER_PORT=$(free_port)
	RANK=0 timeout 200 python3 "${beside_torch[@]}" &
	first=$!
	RANK=1 timeout 200 python3 "${beside_torch[@]}" && wait "$first"
}

check "two jobs at once" two_jobs
check "a restart, and two programs in turn" restart
check "beside torch.distributed, under torchrun" elastic --nproc-per-node 2 "${beside_torch[@]}"
check "beside torch.distributed, with only the variables" variables_only
USE_LIBUV=0 check "likewise with PyTorch's older store" variables_only
finish
