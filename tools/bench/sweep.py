# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Latency and bandwidth of tagged messages at every size, as a table and a plot."""

import dataclasses
from statistics import median

import plot
from compare import Entrant, fastest, show
from contenders import KIB, MIB, BenchError, Job, Shunt, Ucx
from rows import Row, Target

SIZES = [8, 64, 256, KIB, 4 * KIB, 8 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB,
         64 * MIB]
# The test, its figure, and its panel's title and unit.
PANELS = [("tag_lat", "lat_us_avg", "Mean latency, one way (\N{MICRO SIGN}s)", 1),
          ("tag_bw", "bytes_per_s", "Bandwidth (GB/s)", 1e9)]
NAMES = ["Shunt, malloc()", "Shunt, shunt_alloc()", "UCX"]
LINE = "{:<16}" + " {:>21}" * len(NAMES) + " {:>7}"


def job_for(test: str, size: int) -> Job:
    """It takes about a fifth of a second."""
    fixed_bytes = 4 * KIB if test == "tag_lat" else 512
    return Job(test, size, max((1 if test == "tag_lat" else 2) * 1024 * MIB // (size + fixed_bytes), 16))


def measure(shunt: Shunt, ucxs: list[Ucx], job: Job, figure: str, repeats: int) -> list[float]:
    """Returns the median of each of NAMES, which take turns."""
    ucx = fastest(ucxs, Row(job, [Target("", figure, None)]))
    turns = [(Entrant(shunt), job), (Entrant(shunt), dataclasses.replace(job, memory="shunt")),
             (ucx, job)]
    runs = [[getattr(entrant.measure(its_job), figure) for entrant, its_job in turns]
            for _ in range(repeats)]
    return [median(side) for side in zip(*runs)]


def bench(shunt: Shunt, ucxs: list[Ucx], repeats: int, path: str) -> None:
    panels = []
    for test, figure, title, unit in PANELS:
        print("\n" + LINE.format(f"sweep {test}", *NAMES, "ratio"))
        table = []
        for size in SIZES:
            medians = measure(shunt, ucxs, job_for(test, size), figure, repeats)
            print(LINE.format(plot.bytes_text(size), *(show(one, figure) for one in medians),
                              f"{medians[0] / medians[-1]:.2f}"))
            table.append([one / unit for one in medians])
        panels.append(plot.Panel(title, SIZES, dict(zip(NAMES, zip(*table)))))
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(plot.draw(panels))
    except OSError as error:
        raise BenchError(f"cannot write the plot: {error}") from error
