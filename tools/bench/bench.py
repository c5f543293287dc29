# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Alternates Shunt with its peers, and prints the median ratio of each pair beside its target."""

import argparse
import dataclasses
import os
import re
import signal
import sys
from statistics import median

import channels
import gpu
import instructions
import nccl
import rails
import rows
import scale
import sweep
import tracing
from bare import Bare
from compare import LINE, Entrant, compare, fastest, print_columns, show, verdict
from contenders import KIB, BenchError, Shunt, Ucx

# By plug-in: what UCX_TLS holds for the same path.
UCX_TRANSPORTS = {"shm": "sm,self", "tcp": "tcp"}


def is_selected(options, section, *labels):
    return any(options.only.search(f"{section} {label}") for label in labels)


def select(options, section, table):
    return [row for row in table
            if is_selected(options, section, *(target.label for target in row.targets))]


def find_ucxs(options, transports):
    return [Ucx(folder, options.cpus, transports) for folder in options.ucx or [None]]


def cpu_name():
    with open("/proc/cpuinfo", encoding="utf-8") as info:
        found = re.search(r"^model name\s*: (.*)", info.read(), re.MULTILINE)
    return found[1] if found else os.uname().machine


def print_heading(shunt, hardware, repeats):
    print(f"{shunt.version()} on CPUs {shunt.cpus[0]} and {shunt.cpus[1]} of: {hardware}")
    print(f"Medians of {repeats} alternating pairs; a GB is 10^9 bytes.")


def bench_plugin(options, plugin, repeats):
    chosen = select(options, plugin, rows.HOST_ROWS[plugin])
    if not chosen:
        return False
    shunt = Entrant(Shunt(options.tools, options.cpus, plugin))
    ucxs = find_ucxs(options, UCX_TRANSPORTS[plugin])
    print_columns(f"{plugin} (UCX_TLS={UCX_TRANSPORTS[plugin]})")
    for row in chosen:
        compare(shunt, fastest(ucxs, row), row, repeats)
    return True


def bench_bare(options: argparse.Namespace, shunt: Shunt, repeats: int) -> bool:
    chosen = select(options, "bare", rows.BARE_ROWS)
    if chosen:
        print_columns("bare (shm)")
    for row in chosen:
        compare(Entrant(shunt), Entrant(Bare(options.tools, options.cpus)), row, repeats)
    return bool(chosen)


def bench_idle(options, shunt, repeats):
    labels = [target.label for target in rows.IDLE_LATENCY.targets]
    if not is_selected(options, "idle", rows.IDLE_MEMORY_LABEL, *labels):
        return False
    print_columns(f"idle ({rows.IDLE_PEERS} more shm peers)", "with", "without")
    runs = compare(Entrant(shunt, ("--idle-peers", str(rows.IDLE_PEERS))), Entrant(shunt),
                   rows.IDLE_LATENCY, repeats)
    most = max(figures.bytes_per_idle_peer for figures in runs)
    print(LINE.format(rows.IDLE_MEMORY_LABEL, f"{most / KIB:.1f} KiB", "", "", "",
                      verdict(most, rows.IDLE_PEER_BYTES, True, f"{rows.IDLE_PEER_BYTES // KIB} KiB"),
                      ""))
    return True


def bench_touched(options, shunt, repeats):
    chosen = [label for label in rows.TOUCHED_JOBS if is_selected(options, "touch", label)]
    if chosen:
        print(f"\n{'touch (written, then read)':<35} {'malloc':>13} {'shunt_alloc':>13}")
    for label in chosen:
        jobs = [dataclasses.replace(rows.TOUCHED_JOBS[label], memory=memory)
                for memory in ("malloc", "shunt")]
        speeds = [[shunt.measure(job, ["--touch"]).bytes_per_s for job in jobs]
                  for _ in range(repeats)]
        print(f"{label:<35}", *(f"{show(median(side), 'bytes_per_s'):>13}" for side in zip(*speeds)))
    return bool(chosen)


def bench_tracing(options, repeats):
    chosen = [label for label in tracing.ROWS if is_selected(options, "trace", label)]
    if chosen:
        tracing.compare_with_clock(options.tools, chosen, repeats)
    return bool(chosen)


def bench_instructions(options):
    chosen = [label for label in instructions.ROWS if is_selected(options, "mlx5", label)]
    if chosen:
        instructions.compare_with_libmlx5(options.tools, chosen)
    return bool(chosen)


def bench_rails(options, repeats):
    chosen = [label for label in rails.ROWS if is_selected(options, "rails", label)]
    if chosen:
        rails.compare_with_one(options.tools, chosen, repeats)
    return bool(chosen)


def bench_scale(options: argparse.Namespace, repeats: int) -> bool:
    chosen = [label for label in scale.LOADS if is_selected(options, "scale", label)]
    if chosen:
        scale.compare_with_a_tenth(options.tools, chosen, repeats)
    return bool(chosen)


def bench_host(options):
    """Returns whether any row was selected, as each of its parts does."""
    shunt = Shunt(options.tools, options.cpus, "shm")
    repeats = options.repeats or 7
    print_heading(shunt, cpu_name(), repeats)
    if options.sweep:
        sweep.bench(shunt, find_ucxs(options, UCX_TRANSPORTS["shm"]), repeats, options.sweep)
        return True
    return any([*(bench_plugin(options, plugin, repeats) for plugin in rows.HOST_ROWS),
                bench_bare(options, shunt, repeats),
                bench_idle(options, shunt, repeats),
                bench_tracing(options, repeats),
                bench_instructions(options),
                bench_rails(options, min(repeats, 3)),
                bench_scale(options, min(repeats, 3)),
                bench_touched(options, shunt, min(repeats, 3))])


def print_posting(runs):
    post_us, bound = median(figures.lat_us_post for figures in runs), rows.GPU_BATCH_POST_US
    print(LINE.format("  the call that posts it", f"{post_us:.0f} us", "", "", "",
                      verdict(post_us, bound, True, f"{bound} us"), ""))


def bench_nccl(options, repeats):
    chosen = {plugin: selected for plugin, table in rows.NCCL_ROWS.items()
              if (selected := select(options, f"nccl {plugin}", table))}
    if chosen and not nccl.is_installed():
        print("\nLeft out the nccl rows: there is no libnccl.so.2, in PyTorch's folder or the system's.")
    elif chosen:
        nccl.bench(options.tools, chosen, repeats)
    return bool(chosen)


def bench_channels(options, shunt, repeats):
    chosen = [row for row in rows.CHANNEL_ROWS if is_selected(options, "channel", row.label)]
    if chosen:
        channels.bench(shunt, chosen, repeats)
    return bool(chosen)


def bench_gpu(options):
    shunt = Shunt(options.tools, options.cpus, "shm")
    repeats = options.repeats or 5
    name = shunt.gpu_name()
    chosen = select(options, "gpu", [rows.GPU_LATENCY, rows.GPU_BANDWIDTH, rows.GPU_BATCH])
    with gpu.private_mps():
        shunt.measure(dataclasses.replace(rows.GPU_LATENCY.job, iters=10), ["--verify", "-w", "0"])
        gpu.require_mps_in_use()
        print_heading(shunt, f"{cpu_name()}; {name} under MPS", repeats)
        if chosen:
            print_columns("gpu (UCX_TLS=sm,self,cuda)")
        for row in chosen:
            if row is rows.GPU_LATENCY:
                peer = fastest(find_ucxs(options, "sm,self,cuda"), row)
            else:
                peer = Entrant(gpu.DeviceCopy)
            runs = compare(Entrant(shunt), peer, row, repeats)
            if row is rows.GPU_BATCH:
                print_posting(runs)
        return any([chosen, bench_nccl(options, repeats), bench_channels(options, shunt, repeats)])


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


def pattern(text):
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from error


def main():
    benches = {"host": bench_host, "gpu": bench_gpu}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", choices=benches)
    parser.add_argument("--tools", default="build/bin", metavar="FOLDER", help="holds Shunt's")
    parser.add_argument("--ucx", action="append", metavar="FOLDER",
                        help="holds bin/ucx_perftest, else PATH does; of several, a row takes the best")
    parser.add_argument("--cpus", type=two_cpus, metavar="A,B", help="the client's and server's")
    parser.add_argument("--repeats", type=positive, metavar="N", help="pairs for each row")
    parser.add_argument("--only", type=pattern, default="", metavar="REGEX",
                        help="selects rows by section and label, as in 'tcp 8 B'")
    parser.add_argument("--sweep", metavar="FILE.svg",
                        help="in place of the host's rows, measures shm at every size and plots that")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    # So that servers and the MPS daemon are stopped on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options.cpus = options.cpus or choose_cpus()
        if not benches[options.bench](options):
            raise BenchError(f"--only '{options.only.pattern}' selects no row")
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
