# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The bare limits: what two threads achieve at a job with no library."""

import json
import os

from contenders import Figures, Job, run

LINE_BYTES = 64


class Bare:
    name = "no library"

    def __init__(self, tools: str, cpus: tuple[int, int]) -> None:
        self.program = os.path.join(tools, "..", "bench", "bare")
        self.cpus = cpus

    def measure(self, job: Job, flags: tuple[str, ...] = ()) -> Figures:
        if job.size < LINE_BYTES:
            way = "line" if job.test.endswith("_lat") else "slots"
        else:
            way = "halves" if job.memory == "shunt" else "copies"
        return Figures(**json.loads(run([self.program, way, job.size, job.iters, *self.cpus])))
