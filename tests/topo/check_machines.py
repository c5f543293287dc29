#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Checks shunt_topo on a folder of machines, NAME.xml, against the groups expected of them.

EXPECTED is JSON: {NAME: {"groups": [[NIC, ...], ...], "nearest": {GPU: [GROUP_INDEX, ...]}}},
with devices named by bus id. A machine in hwloc 3 format must be refused as such.
"""

import argparse
import json
import pathlib
import subprocess
import sys
from xml.etree import ElementTree


def switches(nccl_xml):
    """Each switch of an NCCL topology file, with its NUMA node."""
    return {
        (cpu.get("numaid"), pci.get("busid"))
        for cpu in ElementTree.fromstring(nccl_xml).iter("cpu")
        for pci in cpu.iter("pci")
        if pci.find("pci") is not None
    }


def faults(tool, machine, expected, nccl_file):
    def run(*options):
        return subprocess.run([tool, "-i", machine, *options], capture_output=True, text=True,
                              timeout=60)

    result = run("--json")
    if ElementTree.parse(machine).getroot().get("version", "1").startswith("3"):
        if not result.returncode or "hwloc 3" not in result.stderr:
            yield "it is in hwloc 3 format, and that was not said"
        return
    if result.returncode:
        yield result.stderr.strip()
        return
    found = json.loads(result.stdout)
    groups = [group["nics"] for group in found["groups"]]
    if groups != expected["groups"]:
        yield f"its groups are {groups}"
    chosen = {gpu["busid"]: gpu["group"] for gpu in found["gpus"]}
    if chosen.keys() != expected["nearest"].keys():
        yield f"its GPUs are {list(chosen)}"
    for gpu, nearest in expected["nearest"].items():
        if chosen.get(gpu) not in (nearest or [-1]):
            yield f"GPU {gpu} has group {chosen.get(gpu)}, not one of {nearest}"
    ElementTree.fromstring(run("--svg", "-").stdout)
    ours = switches(run("--nccl", "-").stdout)
    if nccl_file and ours != switches(pathlib.Path(nccl_file).read_text()):
        yield f"its NCCL file names the switches {sorted(ours)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("expected", type=pathlib.Path)
    parser.add_argument("--tool", default="build/bin/shunt_topo")
    parser.add_argument("--nccl", nargs=2, action="append", default=[], metavar=("NAME", "FILE"),
                        help="the machine's NCCL file must name the same switches as FILE")
    arguments = parser.parse_args()
    machines, nccl_files = json.loads(arguments.expected.read_text()), dict(arguments.nccl)
    for name in nccl_files.keys() - machines.keys():
        parser.error(f"{arguments.expected} has no machine called {name}")

    passed = bool(machines)
    for number, (name, expected) in enumerate(machines.items(), 1):
        machine = arguments.folder / f"{name}.xml"
        wrong = list(faults(arguments.tool, machine, expected, nccl_files.get(name)))
        print("not ok" if wrong else "ok", number, "-", name, *(f"\n# {line}" for line in wrong))
        passed &= not wrong
    print(f"1..{len(machines)}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
