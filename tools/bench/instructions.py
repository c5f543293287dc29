# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The instructions of a send on the mlx5 plug-in, beside libmlx5's, as callgrind counts them."""

import os
import re
import shutil
import tempfile

from compare import LINE, print_columns, verdict
from contenders import run

SENDS = 10000
BOUND = 0.6
# By label: the arguments of send_cost.
ROWS = {f"8 B send, {data}, {locking}": (data, locking)
        for locking in ("locked", "unlocked") for data in ("inline", "pointer")}


def count(program, *arguments):
    with tempfile.NamedTemporaryFile("r") as profile:
        run(["valgrind", "--quiet", "--tool=callgrind", "--toggle-collect=measured_*",
             f"--callgrind-out-file={profile.name}", program, *arguments, str(SENDS)])
        return int(re.search(r"^summary: (\d+)", profile.read(), re.MULTILINE)[1]) / SENDS


def compare_with_libmlx5(tools, labels):
    program = os.path.join(tools, "..", "bench", "send_cost")
    if not os.path.exists(program) or not shutil.which("valgrind"):
        print("\nLeft out: mlx5; counting its instructions takes that plug-in, and valgrind.")
        return
    print_columns("mlx5 (instructions)")
    for label in labels:
        ours, theirs = (count(program, side, *ROWS[label]) for side in ("shunt", "libmlx5"))
        print(LINE.format(label, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}", "",
                          verdict(ours / theirs, BOUND, True, f"{BOUND:.2f}"), "libmlx5"))
