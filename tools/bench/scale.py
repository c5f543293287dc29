# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What each step costs among many peers, receives, registrations or windows, and among a tenth."""

import dataclasses
import json
import os
import re
import shutil
import tempfile

from compare import verdict
from contenders import environment_with, run

LINE = "{:<35} {:>9} {:>9} {:>6}  {:>9} {:>9} {:>6}  {}"
BOUND = 1.25


@dataclasses.dataclass(frozen=True)
class Load:
    name: str
    plugin: str
    count: int
    # Otherwise most of its work is the kernel's, which callgrind does not see.
    is_counted: bool = True


LOADS = {
    "peers on shm": Load("peers", "shm", 2560, is_counted=False),
    "peers on tcp": Load("peers", "tcp", 2560, is_counted=False),
    "receives": Load("receives", "shm", 100000),
    "registrations on a model NIC": Load("registrations", "fakenic", 100000),
    "windows on shm": Load("windows", "shm", 100000),
    "windows on a model NIC": Load("windows", "fakenic", 100000),
}


def run_load(build: str, load: Load, count: int, *wrapper: str) -> list[dict]:
    settings = {"SHUNT_PLUGIN_PATH": os.path.join(build, "tests", "plugins"), "SHUNT_NICS": "lo"}
    printed = run([*wrapper, os.path.join(build, "bench", "scale_cost"), load.name, load.plugin, count],
                  env=environment_with(settings))
    return [json.loads(line) for line in printed.splitlines()]


def least_figures(build: str, load: Load, count: int, repeats: int) -> dict[str, float]:
    """Other work on the machine only adds to a time."""
    least: dict[str, float] = {}
    for _ in range(repeats):
        for line in run_load(build, load, count):
            label = line.get("step") or f"{line['holds']} for each"
            figure = line["ns"] if "step" in line else line["amount"]
            least[label] = min(figure, least.get(label, figure))
    return least


def count_instructions(build: str, load: Load, count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        profile = os.path.join(folder, "profile")
        steps = run_load(build, load, count, "valgrind", "--quiet", "--tool=callgrind",
                         "--zero-before=step_begins", "--dump-before=step_ends",
                         f"--callgrind-out-file={profile}")
        counts = {}
        for number, step in enumerate(steps, 1):
            with open(f"{profile}.{number}", encoding="utf-8") as dump:
                total = int(re.search(r"^totals: (\d+)", dump.read(), re.MULTILINE)[1])
            counts[step["step"]] = total / step["times"]
        return counts


def cells(tenth: float, full: float) -> list[str]:
    return [*(f"{figure:.{0 if figure >= 100 else 1}f}" for figure in (tenth, full)),
            f"{full / tenth:.2f}" if tenth >= 1 else ""]


def compare_with_a_tenth(tools: str, labels: list[str], repeats: int) -> None:
    build = os.path.abspath(os.path.join(tools, ".."))
    can_count = shutil.which("valgrind")
    if not can_count:
        print("\nLeft out: the instruction counts of scale; they take valgrind.")
    for label in labels:
        load = LOADS[label]
        sizes = (load.count // 10, load.count)
        times = [least_figures(build, load, size, repeats) for size in sizes]
        counts = [count_instructions(build, load, size) for size in sizes if load.is_counted and can_count]
        print(f"\n{'scale ' + label:<35} {'thread CPU ns':>19} {'instructions' if counts else '':>27}")
        print(LINE.format("", *sizes, "ratio", *((*sizes, "ratio") if counts else [""] * 3), "target"))
        for step in times[0]:
            tenth, full = (side[step] for side in counts or times)
            is_judged = (counts or not load.is_counted) and tenth >= 1
            print(LINE.format(step, *cells(times[0][step], times[1][step]),
                              *(cells(tenth, full) if counts else [""] * 3),
                              verdict(full / tenth, BOUND, True, f"{BOUND:.2f}") if is_judged else ""))
