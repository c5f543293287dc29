# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The rows for channels. CUDA is slow to start, so a row's repeats share a pair of processes."""

import functools
import json
import os
import shutil
from statistics import median

import gpu
import rows
from compare import LINE, print_columns, show, verdict
from contenders import BenchError, environment_with, run

# Other MPIs ignore these. No rank is pinned, here as in Shunt's rows: a proxy needs a CPU too.
OPEN_MPI_SETTINGS = dict(
    OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1", OMPI_MCA_pml="ob1",
    OMPI_MCA_btl="self,vader", OMPI_MCA_oob_tcp_if_include="lo",
    OMPI_MCA_hwloc_base_binding_policy="none", OMPI_MCA_rmaps_base_oversubscribe="1")


class Channels:
    def __init__(self, shunt, repeats):
        self.shunt, self.repeats = shunt, repeats
        self.pingpong = os.path.join(os.path.dirname(shunt.program), "..", "bench", "mpi_pingpong")
        self.mpiexec = os.environ.get("MPIEXEC", "mpiexec")
        self.has_mpi = os.path.exists(self.pingpong) and shutil.which(self.mpiexec)
        self.failures = []

    def perftest(self, row):
        job = row.job
        output = run([self.shunt.program, "--pair", "--json", "-t", job.test, "-n", job.iters,
                      "-s", ",".join([str(job.size)] * self.repeats), *row.flags],
                     env=environment_with({**self.shunt.settings, "SHUNT_CHANNEL_PATH": row.path}))
        lines = [json.loads(line) for line in output.splitlines()]
        if any(line["channel_path"] != row.path for line in lines):
            raise BenchError(f"{job.test} did not take the {row.path} path; SHUNT_LOG=info says why")
        return [line[row.figure] for line in lines]

    @functools.lru_cache(maxsize=None)
    def run_mpi(self, mode):
        return run([self.mpiexec, "-n", 2, self.pingpong, mode, rows.CHANNEL_TRIPS, self.repeats],
                   env=environment_with({**OPEN_MPI_SETTINGS, **self.shunt.settings,
                                         "SHUNT_CHANNEL_PATH": "auto"}))

    def mpi(self, mode, way):
        return [float(line.split()[1]) for line in self.run_mpi(mode).splitlines()
                if line.startswith(f"{way} ")]

    @functools.lru_cache(maxsize=None)
    def plain_mpi(self):
        try:
            return median(self.mpi("mpi", "mpi")) if self.has_mpi else None
        except BenchError as error:
            self.failures.append(str(error))
            return None

    @functools.lru_cache(maxsize=None)
    def device_copy(self):
        return gpu.DeviceCopy.measure(rows.CHANNEL_BULK).bytes_per_s

    def print_row(self, row):
        is_latency = row.figure.startswith("lat_")
        runs = self.mpi("mpi-acx", row.job.test) if row.is_mpi_acx else self.perftest(row)
        ours, target = median(runs), ""
        if row.most_us:
            target = verdict(ours, row.most_us, True, f"{row.most_us} us")
        if is_latency:
            theirs, peer = self.plain_mpi(), "kernel, synchronize, MPI"
        else:
            theirs, peer = self.device_copy(), gpu.DeviceCopy.name
        if not theirs:
            print(LINE.format(row.label, show(ours, row.figure), "", "", "", target, ""))
            return
        if row.ratio:
            target = verdict(ours / theirs, row.ratio, is_latency, f"{row.ratio:.2f}")
        print(LINE.format(row.label, show(ours, row.figure), show(theirs, row.figure),
                          f"{ours / theirs:.2f}",
                          f"{min(runs) / theirs:.2f}-{max(runs) / theirs:.2f}", target, peer))


def bench(shunt, chosen, repeats):
    """A row that fails does not keep the later ones from running."""
    channels = Channels(shunt, repeats)
    print_columns("channel (a row's runs in turn)")
    for row in chosen:
        try:
            if channels.has_mpi or not row.is_mpi_acx:
                channels.print_row(row)
        except BenchError as error:
            channels.failures.append(f"{row.label}: {error}")
    if not channels.has_mpi:
        print(f"Left out MPI and MPI-ACX: they need {channels.mpiexec}, and mpicc with its mpi.h.")
    if channels.failures:
        raise BenchError("\n".join(channels.failures))
