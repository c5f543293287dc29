# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What an event costs, beside a reading of the clock."""

import json
import os
import tempfile
from statistics import median

from compare import LINE, print_columns, verdict
from contenders import run

# By label: the figure of event_cost, and the most that it may be of the clock's.
ROWS = {"an event": ("on_ns", 1.25), "an event with no trace open": ("off_ns", 0.2)}


def measure(tools):
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(run([os.path.join(tools, "..", "bench", "event_cost"),
                               os.path.join(folder, "trace.json")]))


def compare_with_clock(tools, labels, repeats):
    runs = [measure(tools) for _ in range(repeats)]
    print_columns("trace")
    for label in labels:
        figure, bound = ROWS[label]
        ratios = [one[figure] / one["clock_ns"] for one in runs]
        sides = [median(one[key] for one in runs) for key in (figure, "clock_ns")]
        print(LINE.format(label, *(f"{side:.3g} ns" for side in sides), f"{median(ratios):.2f}",
                          f"{min(ratios):.2f}-{max(ratios):.2f}",
                          verdict(median(ratios), bound, True, f"{bound:.2f}"), "clock_gettime()"))
