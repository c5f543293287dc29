#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Runs PyTorch over the NCCL plug-in, with every rank on one GPU and under a host id of its own.

Usage: pytorch.py PLUGIN [PART..], where a part is collectives, training or kill.
"""

import contextlib
import importlib.util
import itertools
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback

sys.dont_write_bytecode = True
sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "../../tools/bench"))

TIMEOUT_S = 100
ERROR_WITHIN_S = 5
# Of the GPU's memory.
RANK_MIB = 3500
PLUGINS = ("shm", "tcp")
PARTS = ("collectives", "training", "kill")


def run_rank(job, rank, pipe):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(job.settings, NCCL_HOSTID=f"host{rank}")
    with open(job.log(rank), "w", encoding="utf-8") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        import workloads
        workloads.join(os.path.join(job.folder, "store"), rank, job.size)
        getattr(workloads, job.workload)(pipe.send)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)


class Job:
    """Its ranks are forked from a process that has imported PyTorch, but not started CUDA."""

    def __init__(self, folder, name, workload, size, **settings):
        self.name, self.workload, self.size = name, workload, size
        self.folder = tempfile.mkdtemp(dir=folder)
        self.settings = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0",
                         "SHUNT_NICS": "lo", **settings}
        self.deadline = None
        self.pipes, self.processes = [], []

    def start(self):
        self.deadline = time.monotonic() + TIMEOUT_S
        for rank in range(self.size):
            ours, theirs = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(
                target=run_rank, args=(self, rank, theirs), daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def log(self, rank):
        return os.path.join(self.folder, f"{rank}.log")

    def said(self, rank):
        with open(self.log(rank), encoding="utf-8", errors="replace") as log:
            return log.read()

    def time_left(self):
        return max(0, self.deadline - time.monotonic())

    def is_running(self):
        statuses = [process.exitcode for process in self.processes]
        return self.time_left() and None in statuses and not any(statuses)

    def hear(self, rank):
        assert self.pipes[rank].poll(self.time_left()), f"rank {rank} hangs"
        return self.pipes[rank].recv()

    def finish(self):
        """Returns what each rank has reported."""
        statuses = [process.exitcode for process in self.processes]
        assert statuses == [0] * self.size, f"the ranks' statuses are {statuses}"
        for rank in range(self.size):
            said = self.said(rank)
            assert f"Using network {self.settings['NCCL_NET']}" in said
            paths = set(re.findall(r"NET/Shunt : connection \d+ \w+ over (\w+)", said))
            assert paths == set(self.settings.get("SHUNT_PLUGINS", "").split()), paths
            assert not re.search("WARN NET/Shunt", said), f"rank {rank} was warned"
        return [self.hear(rank) for rank in range(self.size)]

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()


class Tests:
    def __init__(self, library, folder):
        self.library, self.folder = library, folder
        self.count = self.failures = 0

    def job(self, name, workload, size, plugin, **settings):
        return Job(self.folder, f"{name}, {size} ranks over {plugin}", workload, size,
                   NCCL_NET_PLUGIN=self.library, NCCL_NET="Shunt", SHUNT_PLUGINS=plugin, **settings)

    @contextlib.contextmanager
    def case(self, job):
        self.count += 1
        try:
            yield
            print(f"ok {self.count} - {job.name}", flush=True)
        except (AssertionError, EOFError) as error:
            self.failures += 1
            print(f"not ok {self.count} - {job.name}: {error!r}", flush=True)
            for rank in range(job.size):
                for line in job.said(rank).splitlines()[-15:]:
                    print(f"# rank {rank}: {line}")
        finally:
            job.stop()

    def training(self):
        losses = []

        def learns(reports):
            losses.extend(reports)
            assert all(each[-1] < each[0] / 2 for each in reports), reports

        def agrees(reports):
            assert reports == losses, (reports, losses)

        return [(Job(self.folder, "DDP learns over NCCL's sockets", "train", 2,
                     NCCL_NET_PLUGIN="none", NCCL_NET="Socket"), learns),
                *((self.job("DDP has the losses of NCCL's sockets", "train", 2, plugin), agrees)
                  for plugin in PLUGINS)]

    def collectives(self):
        # The longest go first. Only the smallest jobs have cores to spare for all their threads.
        kinds = (4, "LL", "0"), (4, "Simple", "1"), (2, "LL", "0"), (2, "Simple", "2")
        return [(self.job(f"exact collectives by {protocol}", "collectives", size, plugin,
                          NCCL_PROTO=protocol, SHUNT_NCCL_THREADS=threads), None)
                for (size, protocol, threads), plugin in itertools.product(kinds, PLUGINS)]

    def run_side_by_side(self, waiting, most_ranks):
        """Takes jobs, each with what checks its reports, which is done in their order."""
        started = []
        while waiting or started:
            busy = sum(job.size for job, _ in started if job.is_running())
            if waiting and (not busy or busy + waiting[0][0].size <= most_ranks):
                started.append(waiting.pop(0))
                started[-1][0].start()
            elif started[0][0].is_running():
                time.sleep(0.05)
            else:
                job, check = started.pop(0)
                with self.case(job):
                    reports = job.finish()
                    if check:
                        check(reports)

    def kill(self):
        jobs = [self.job("a killed rank's neighbours get an error", "reduce_until_error", 3, plugin,
                           TORCH_NCCL_BLOCKING_WAIT="1")
                for plugin in PLUGINS]
        for job in jobs:
            job.start()
        for job in jobs:
            with self.case(job):
                for rank in range(job.size):
                    job.hear(rank)
                killed_at = time.monotonic()
                job.processes[1].kill()
                for rank in 0, 2:
                    failed_at, error = job.hear(rank)
                    print(f"# rank {rank} had its error after {failed_at - killed_at:.2f} s")
                    assert 0 < failed_at - killed_at < ERROR_WITHIN_S
                    assert re.search("WARN NET/Shunt : a .* has failed", job.said(rank)), error


def ranks_that_fit():
    free = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.free",
                                    "--format=csv,noheader,nounits"], text=True)
    return min(len(os.sched_getaffinity(0)), min(map(int, free.split())) // RANK_MIB)


def main(library, *parts):
    if set(parts) - set(PARTS):
        sys.exit(__doc__)
    parts = parts or PARTS
    if not importlib.util.find_spec("torch"):
        print("1..0 # SKIP PyTorch is not installed")
        return 0
    # So that the ranks and the MPS daemon are stopped on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    import gpu
    import workloads
    if not workloads.has_gpu() or not shutil.which(gpu.MPS_CONTROL):
        print(f"1..0 # SKIP it takes a GPU that PyTorch can use, and {gpu.MPS_CONTROL}")
        return 0
    with tempfile.TemporaryDirectory(prefix="shunt-nccl-") as folder:
        tests = Tests(os.path.abspath(library), folder)
        jobs = [*(tests.training() if "training" in parts else []),
                *(tests.collectives() if "collectives" in parts else [])]
        if jobs:
            with gpu.private_mps():
                tests.run_side_by_side(jobs, ranks_that_fit())
                gpu.require_mps_in_use()
        # The death of one MPS client can take the others with it.
        if "kill" in parts:
            tests.kill()
    print(f"1..{tests.count}")
    return bool(tests.failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
