# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What is compared, and the targets. A new comparison is one more Row in one of these lists."""

import dataclasses

from contenders import KIB, MIB, Job


@dataclasses.dataclass(frozen=True)
class Target:
    label: str
    # A field of Figures.
    figure: str
    # Shunt's figure over the peer's: at most this for a latency, and at least this otherwise. A
    # row with None is only reported.
    ratio: float


@dataclasses.dataclass(frozen=True)
class Row:
    """One job, which prints a line for each of its targets."""

    job: Job
    targets: list


@dataclasses.dataclass(frozen=True)
class ChannelRow:
    """A ping-pong beside kernel, synchronize and MPI; or a stream beside a plain device copy."""

    label: str
    job: Job
    figure: str = "lat_us_avg"
    path: str = "mapped"
    flags: tuple = ()
    # The target, if there is one: a time, or a ratio as in a Target.
    most_us: float = None
    ratio: float = None
    # The job's test is then one of mpi_pingpong's ways.
    is_mpi_acx: bool = False


def latency(ratio, label="8 B latency"):
    return [Target(f"{label}, mean", "lat_us_avg", ratio),
            Target(f"{label}, median", "lat_us_p50", ratio)]


def rate(ratio, label="8 B message rate"):
    return [Target(label, "msgs_per_s", ratio)]


def bandwidth(ratio, label):
    return [Target(label, "bytes_per_s", ratio)]


def untargeted(row):
    return Row(row.job, [dataclasses.replace(target, ratio=None) for target in row.targets])


# Against UCX, by plug-in.
HOST_ROWS = {
    "shm": [
        Row(Job("tag_lat", 8, 1_000_000), latency(0.85)),
        Row(Job("tag_bw", 8, 5_000_000), rate(2)),
        Row(Job("tag_bw", 64 * KIB, 40_000), bandwidth(1.5, "64 KiB bandwidth")),
        Row(Job("tag_bw", MIB, 3000), bandwidth(1.5, "1 MiB bandwidth")),
        Row(Job("tag_bw", 64 * MIB, 40), bandwidth(1.3, "64 MiB bandwidth")),
        Row(Job("tag_bw", MIB, 3000, "shunt"), bandwidth(3, "1 MiB bandwidth, from shunt_alloc")),
        Row(Job("put_lat", 8, 1_000_000, "shunt"), latency(1.05, "8 B put latency")),
        Row(Job("am_lat", 8, 1_000_000, "shunt"), latency(0.9, "8 B active message latency")),
    ],
    "tcp": [
        Row(Job("tag_lat", 8, 30_000), latency(1)),
        Row(Job("tag_bw", 8, 100_000), rate(5)),
        Row(Job("tag_bw", MIB, 1500), bandwidth(1, "1 MiB bandwidth")),
    ],
}

# Against two threads with no library.
BARE_ROWS = [Row(row.job, [dataclasses.replace(row.targets[0], ratio=None)])
             for row in HOST_ROWS["shm"] if row.job.test.startswith("tag_")]

# Against Shunt with no other peer.
IDLE_PEERS = 256
IDLE_LATENCY = Row(Job("tag_lat", 8, 1_000_000), latency(1.2))
IDLE_MEMORY_LABEL = "memory of each"
IDLE_PEER_BYTES = 128 * KIB

# Against UCX, and against a plain device copy.
GPU_LATENCY = Row(Job("tag_lat", 8, 10_000, "cuda"), latency(0.85))
GPU_BANDWIDTH = Row(Job("tag_bw", 64 * MIB, 4000, "cuda"), bandwidth(0.95, "64 MiB bandwidth"))
# 16,384 blocks of 32 KiB, shuffled at both ends.
GPU_BATCH = Row(Job("batch_bw", 512 * MIB, 1000, "cuda"), bandwidth(0.8, "batch of 16,384 x 32 KiB"))
GPU_BATCH_POST_US = 1000

CHANNEL_TRIPS = 2000
CHANNEL_BULK = Job("stream_bw", 256 * MIB, 200)
# No kernel that reads the clock comes between the messages.
UNTIMED = ("--sample", "1000000")
CHANNEL_ROWS = [
    ChannelRow("8 B from a stream", Job("stream_lat", 8, CHANNEL_TRIPS), most_us=8.5),
    ChannelRow("8 B from a graph", Job("graph_lat", 8, CHANNEL_TRIPS), most_us=4.7),
    ChannelRow("8 B inside a kernel", Job("kernel_lat", 8, CHANNEL_TRIPS), most_us=2.5),
    ChannelRow("8 B from a graph, proxy over shm", Job("graph_lat", 8, CHANNEL_TRIPS), path="proxy",
               ratio=1),
    ChannelRow("8 B by MPI-ACX, stream", Job("stream", 8, CHANNEL_TRIPS), is_mpi_acx=True),
    ChannelRow("8 B by MPI-ACX, graph", Job("graph", 8, CHANNEL_TRIPS), is_mpi_acx=True),
    ChannelRow("256 MiB, bound", CHANNEL_BULK, "bytes_per_s", flags=UNTIMED, ratio=0.9),
    ChannelRow("2 GiB, bound", Job("stream_bw", 2048 * MIB, 25), "bytes_per_s", flags=UNTIMED),
    ChannelRow("256 MiB, unbound", dataclasses.replace(CHANNEL_BULK, iters=20), "bytes_per_s",
               flags=(*UNTIMED, "--unbound")),
]

# Against NCCL's own sockets, by plug-in.
NCCL_ROWS = {
    plugin: [Row(Job("all_reduce", 8, 1000), [Target("8 B time", "lat_us_avg", time)]),
             Row(Job("all_reduce", MIB, 100), [Target("1 MiB time", "lat_us_avg", None)]),
             Row(Job("all_reduce", 256 * MIB, 3), bandwidth(speed, "256 MiB bandwidth"))]
    for plugin, time, speed in (("shm", 0.6, 3), ("tcp", 1, 1.3))
}

# Shunt alone, in each kind of host memory.
TOUCHED_JOBS = {
    "64 KiB bandwidth": Job("tag_bw", 64 * KIB, 20_000),
    "1 MiB bandwidth": Job("tag_bw", MIB, 1500),
    "64 MiB bandwidth": Job("tag_bw", 64 * MIB, 20),
}
