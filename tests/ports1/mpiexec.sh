#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The hash table under Debian's Open MPI, on loopback.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/../job/common.sh"
confine_to_loopback
hash_table=$build/examples/hash_table

verified() {
	open_mpi -n 4 -x SHUNT_PLUGINS="$1" "$hash_table" 500 | grep '^2000 keys verified in 4 contexts'
}

# A barrier lies between every rank's event 0 and any rank's event 1.
in_order() {
	python3 - "$1" <<-'END'
		import json, sys
		events = json.load(open(sys.argv[1]))
		names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
		def times(name):
		    return {names[e["pid"]].split(":")[0]: e["ts"] for e in events if e["name"] == name}
		steps = [times(f"event {ident}") for ident in range(3)]
		for step in steps:
		    assert sorted(step) == [f"rank {rank}" for rank in range(4)], step
		for before, after in zip(steps, steps[1:]):
		    assert max(before.values()) < min(after.values()), steps
	END
}

traced() {
	open_mpi -n 4 -x SHUNT_TRACE="$scratch/all.json" "$hash_table" 50 "$scratch/own.json" &&
		in_order "$scratch/all.json" && in_order "$scratch/own.json"
}

check "a verified hash table over shm" verified shm
check "a verified hash table over tcp" verified tcp
check "all ranks' events are on one time line" traced
finish
