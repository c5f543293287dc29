# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Alternates Shunt with its peers, and prints the median ratio of each pair beside its target."""

import argparse
import dataclasses
import os
import re
import signal
import sys
from statistics import median

import gpu
from contenders import MIB, BenchError, Job, Shunt, Ucx

KIB = 1 << 10
ROW = "{:<35} {:>13} {:>13} {:>6} {:>11}  {:<15} {}"

# By figure: its unit, and how many of the figure make one.
UNITS = {
    "lat_us_avg": ("us", 1),
    "lat_us_p50": ("us", 1),
    "msgs_per_s": ("M/s", 1e6),
    "bytes_per_s": ("GB/s", 1e9),
}


@dataclasses.dataclass(frozen=True)
class Target:
    label: str
    figure: str
    # Shunt's figure over the peer's: at most this for a latency, and at least this otherwise.
    ratio: float


def latency(ratio):
    return [Target("8 B latency, mean", "lat_us_avg", ratio),
            Target("8 B latency, median", "lat_us_p50", ratio)]


def bandwidth(label, ratio):
    return [Target(label, "bytes_per_s", ratio)]


HOST_CASES = [
    (Job("tag_lat", 8, 1_000_000), latency(0.85)),
    (Job("tag_bw", 8, 5_000_000), [Target("8 B message rate", "msgs_per_s", 2)]),
    (Job("tag_bw", 64 * KIB, 40_000), bandwidth("64 KiB bandwidth", 1.5)),
    (Job("tag_bw", MIB, 3000), bandwidth("1 MiB bandwidth", 1.5)),
    (Job("tag_bw", 64 * MIB, 40), bandwidth("64 MiB bandwidth", 1.3)),
    (Job("tag_bw", MIB, 3000, "shunt"), bandwidth("1 MiB bandwidth, from shunt_alloc", 3)),
]
GPU_LATENCY = (Job("tag_lat", 8, 10_000, "cuda"), latency(0.85))
GPU_BANDWIDTH = (Job("tag_bw", 64 * MIB, 4000, "cuda"), bandwidth("64 MiB bandwidth", 0.95))

TOUCHED_JOBS = [("64 KiB", 64 * KIB, 20_000), ("1 MiB", MIB, 1500), ("64 MiB", 64 * MIB, 20)]
UCX_WINDOWS = (1, 8, 32, 256)


def show(value, figure):
    unit, scale = UNITS[figure]
    return f"{value / scale:.4g} {unit}"


def best_ucx_flags(ucx, job):
    """The window at which UCX is fastest. Shunt keeps its default."""
    if job.test.endswith("_lat"):
        return []
    choices = [["-O", str(window)] for window in UCX_WINDOWS]
    if job.memory == "shunt" and ucx.takes_memory_handles():
        choices += [[*choice, "-z"] for choice in choices]
    trial = dataclasses.replace(job, iters=job.iters // 2)
    speeds = [[ucx.measure(trial, choice).bytes_per_s for choice in choices] for _ in range(2)]
    return max(zip(map(max, *speeds), choices))[1]


def compare(shunt, peer, case, repeats, peer_flags=(), note=""):
    job, targets = case
    ours, theirs = [], []
    turns = [lambda: ours.append(shunt.measure(job)),
             lambda: theirs.append(peer.measure(job, peer_flags))]
    for _ in range(repeats):
        for turn in turns:
            turn()
        turns.reverse()
    for target in targets:
        pairs = [(getattr(one, target.figure), getattr(other, target.figure))
                 for one, other in zip(ours, theirs)]
        ratios = [one / other for one, other in pairs]
        ratio, at_most = median(ratios), target.figure.startswith("lat_")
        met = ratio <= target.ratio if at_most else ratio >= target.ratio
        print(ROW.format(target.label, *(show(median(side), target.figure) for side in zip(*pairs)),
                         f"{ratio:.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}",
                         f"{'<=' if at_most else '>='} {target.ratio:.2f} "
                         f"{'met' if met else 'MISSED'}",
                         note or " ".join(["UCX", *peer_flags])))


def print_heading(shunt, ucx, hardware, repeats):
    print(f"{shunt.version()} and {ucx.version()}")
    print(f"on CPUs {shunt.cpus[0]} and {shunt.cpus[1]} of: {hardware}")
    print(f"Tagged messages; medians of {repeats} alternating pairs; a GB is 10^9 bytes.\n")
    print(ROW.format("", "Shunt", "peer", "ratio", "range", "target", "peer"))


def print_touched(shunt, repeats):
    print("\nShunt alone, with each message written before and read after (--touch):")
    print(f"{'':<35} {'malloc':>13} {'shunt_alloc':>13}")
    for label, size, iters in TOUCHED_JOBS:
        jobs = [Job("tag_bw", size, iters, memory) for memory in ("malloc", "shunt")]
        speeds = [[shunt.measure(job, ["--touch"]).bytes_per_s for job in jobs]
                  for _ in range(repeats)]
        print(f"{label + ' bandwidth':<35}",
              *(f"{show(median(side), 'bytes_per_s'):>13}" for side in zip(*speeds)))


def cpu_name():
    with open("/proc/cpuinfo", encoding="utf-8") as info:
        found = re.search(r"^model name\s*: (.*)", info.read(), re.MULTILINE)
    return found[1] if found else os.uname().machine


def bench_host(shunt, options):
    ucx = Ucx(options.ucx, shunt.cpus, "sm,self")
    repeats = options.repeats or 7
    print_heading(shunt, ucx, cpu_name(), repeats)
    for job, targets in HOST_CASES:
        if re.search(options.only, targets[0].label):
            compare(shunt, ucx, (job, targets), repeats, best_ucx_flags(ucx, job))
    if re.search(options.only, "touch"):
        print_touched(shunt, min(repeats, 3))


def bench_gpu(shunt, options):
    ucx = Ucx(options.ucx, shunt.cpus, "sm,self,cuda")
    repeats = options.repeats or 5
    name = shunt.gpu_name()
    with gpu.private_mps():
        shunt.measure(Job("tag_lat", 8, 10, "cuda"), ["--verify", "-w", "0"])
        gpu.require_mps_in_use()
        print_heading(shunt, ucx, f"{cpu_name()}; {name} under MPS", repeats)
        if re.search(options.only, GPU_LATENCY[1][0].label):
            compare(shunt, ucx, GPU_LATENCY, repeats)
        if re.search(options.only, GPU_BANDWIDTH[1][0].label):
            compare(shunt, gpu.DeviceCopy, GPU_BANDWIDTH, repeats, note="a plain device copy")


def core_of(cpu):
    try:
        with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list",
                  encoding="utf-8") as siblings:
            return siblings.read()
    except OSError:
        return cpu


def choose_cpus():
    """The first CPU that we may use, and the next that is not a thread of the same core."""
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        raise BenchError("the comparison needs two CPUs, and this process may use only one")
    return first, next((cpu for cpu in others if core_of(cpu) != core_of(first)), others[0])


def two_cpus(text):
    client, server = text.split(",")
    return int(client), int(server)


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    benches = {"host": bench_host, "gpu": bench_gpu}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", choices=benches)
    parser.add_argument("--tools", default="build/bin", metavar="FOLDER", help="holds Shunt's")
    parser.add_argument("--ucx", metavar="FOLDER", help="holds bin/ucx_perftest; else PATH does")
    parser.add_argument("--cpus", type=two_cpus, metavar="A,B", help="the client's and server's")
    parser.add_argument("--repeats", type=positive, metavar="N", help="pairs for each row")
    parser.add_argument("--only", default="", metavar="REGEX", help="selects rows by label")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    # So that servers and the MPS daemon are stopped on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        benches[options.bench](Shunt(options.tools, options.cpus or choose_cpus()), options)
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
