#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Starts real NCCL, on a real GPU, with topology files that shunt_topo wrote."""

import ctypes
import glob
import importlib.util
import os
import pathlib
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

TIMEOUT_S = 120
# No machine has it, so NCCL can know it only from the file.
SWITCH = "fffe:02:00.0"
SETS = 'cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"'


def machine_around(gpu):
    """hwloc XML for that GPU and two NICs under a made-up switch."""
    def bridge(bus_id, inside):
        return (f'<object type="Bridge" bridge_type="1-1" bridge_pci="fffe:[00-ff]" '
                f'pci_busid="{bus_id}" pci_type="0604 [10b5:8796] [0000:0000] 00">{inside}</object>')

    devices = [(gpu, "0302 [10de:2330]", 63)]
    devices += [(f"fffe:1{i}:00.0", "0207 [15b3:1021]", 31.5) for i in range(2)]
    ports = "".join(
        bridge(f"fffe:03:0{slot}.0", f'<object type="PCIDev" pci_busid="{bus_id}" '
               f'pci_type="{kind} [0000:0000] 00" pci_link_speed="{speed}"/>')
        for slot, (bus_id, kind, speed) in enumerate(devices))
    return (f'<topology version="2.0"><object type="Machine" os_index="0" {SETS}>'
            f'<object type="NUMANode" os_index="0" {SETS}/><object type="PU" os_index="0" {SETS}/>'
            f'<object type="Bridge" bridge_type="0-1" bridge_pci="fffe:[00-ff]">'
            f'{bridge("fffe:00:01.0", bridge(SWITCH, ports))}</object></object></topology>')


def find_nccl():
    """The system's, or else the one that came with PyTorch."""
    wheels = importlib.util.find_spec("nvidia")
    paths = ["libnccl.so.2"]
    for folder in wheels.submodule_search_locations if wheels else []:
        paths += glob.glob(f"{folder}/*/lib/libnccl.so.2")
    for path in paths:
        try:
            return ctypes.CDLL(path)
        except OSError:
            pass
    return None


def find_gpu():
    bus_id = ctypes.create_string_buffer(32)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if cuda.cuInit(0) or cuda.cuDeviceGetPCIBusId(bus_id, len(bus_id), 0):
        return None
    return bus_id.value.decode().lower()[-len(SWITCH):]


def make_communicator():
    nccl, communicator = find_nccl(), ctypes.c_void_p()
    return (nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None)
            or nccl.ncclCommDestroy(communicator))


def start_nccl(tool, options, stem):
    """Writes STEM.xml, and starts an NCCL that dumps what it makes of that in STEM.dump."""
    subprocess.run([tool, *options, "--nccl", f"{stem}.xml"], stdout=subprocess.DEVNULL, check=True,
                   timeout=TIMEOUT_S)
    settings = dict(NCCL_TOPO_FILE=f"{stem}.xml", NCCL_TOPO_DUMP_FILE=f"{stem}.dump",
                    NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,GRAPH,ENV", NCCL_NET="Socket",
                    NCCL_NET_PLUGIN="none", NCCL_SOCKET_IFNAME="lo", NCCL_RAS_ENABLE="0")
    return subprocess.Popen([sys.executable, __file__, "--rank"], env={**os.environ, **settings},
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check(number, name, rank, stem, path):
    """NCCL must have read the file, and its own tree must have an element at `path`."""
    try:
        log = rank.communicate(timeout=TIMEOUT_S)[0]
    finally:
        rank.kill()
    dump = pathlib.Path(f"{stem}.dump")
    passed = (not rank.returncode and f"Loading topology file {stem}.xml" in log and dump.exists()
              and ElementTree.parse(dump).find(path) is not None)
    print("ok" if passed else "not ok", number, "-", name)
    if not passed:
        for text in (log[-3000:], *(file.read_text() for file in stem.parent.glob(stem.name + ".*"))):
            print(*(f"# {line}" for line in text.splitlines()), sep="\n")
    return passed


def main():
    if sys.argv[1:] == ["--rank"]:
        return make_communicator()
    gpu = find_gpu()
    if not gpu or not find_nccl():
        print("1..0 # SKIP there is no", "NCCL" if gpu else "GPU")
        return 0
    tool = os.environ.get("SHUNT_TEST_BUILD", "build") + "/bin/shunt_topo"
    os.environ["SHUNT_NICS"] = "lo"
    with tempfile.TemporaryDirectory() as name:
        machine, made_up, live = (pathlib.Path(name, stem) for stem in ("hwloc", "made-up", "live"))
        machine.write_text(machine_around(gpu))
        ranks = start_nccl(tool, ["-i", machine], made_up), start_nccl(tool, [], live)
        results = [
            check(1, "nccl_puts_the_gpu_under_our_switch", ranks[0], made_up,
                  f"cpu/pci[@busid='{SWITCH}']/pci[@busid='{gpu}']/gpu"),
            check(2, "nccl_takes_this_machines_file", ranks[1], live, f".//pci[@busid='{gpu}']/gpu"),
        ]
    print("1..2")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
