# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""All-reduce through NCCL, between two ranks on one GPU: over Shunt, and over NCCL's sockets."""

import contextlib
import ctypes.util
import os
import subprocess
import sys
import threading

import rows
from compare import Entrant, compare, print_columns
from contenders import RUN_LIMIT_S, BenchError, Figures
from nccl_rank import find_nccl

RANKS = 2
RANK_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "nccl_rank.py")
# Threads, and sockets for each. The best is kept for a row.
SOCKET_TUNINGS = ((1, 1), (2, 1), (4, 1), (2, 4))


class Ranks:
    """A communicator whose processes stay, asleep, between measurements."""

    def __init__(self, name, **settings):
        self.name = name
        settings = {"NCCL_DEBUG": "WARN", **os.environ, "NCCL_SOCKET_IFNAME": "lo",
                    "NCCL_RAS_ENABLE": "0", "SHUNT_NICS": "lo", **settings}
        # With a host id each, NCCL takes the ranks for two machines.
        self.processes = [
            subprocess.Popen([sys.executable, "-B", RANK_PROGRAM, str(rank), str(RANKS)],
                             env={**settings, "NCCL_HOSTID": f"host{rank}"}, text=True, bufsize=1,
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=subprocess.STDOUT)
            for rank in range(RANKS)]

    def kill(self):
        for process in self.processes:
            process.kill()

    def hear(self, process, word):
        watchdog = threading.Timer(RUN_LIMIT_S, self.kill)
        watchdog.start()
        others = []
        try:
            for line in process.stdout:
                if line.startswith(f"{word} "):
                    return line.split()[1]
                others.append(line)
        finally:
            watchdog.cancel()
        raise BenchError(f"a rank of '{self.name}' has failed or hung:\n{''.join(others)}")

    @staticmethod
    def tell(processes, *words):
        for process in processes:
            # Hearing from it will tell why.
            with contextlib.suppress(BrokenPipeError):
                print(*words, file=process.stdin)

    def join(self):
        self.tell(self.processes[1:], self.hear(self.processes[0], "id"))

    def start(self, job):
        self.tell(self.processes, job.size, job.iters)

    def finish(self):
        return max(float(self.hear(process, "seconds")) for process in self.processes)

    def measure(self, job, flags=()):
        self.start(job)
        seconds = self.finish()
        return Figures(job.size / seconds, lat_us_avg=seconds * 1e6)


@contextlib.contextmanager
def running(everyone, jobs):
    """They all set up at once, which takes longer than the measuring."""
    try:
        for ranks in everyone:
            ranks.join()
        for job in jobs:
            for ranks in everyone:
                ranks.tell(ranks.processes, job.size, 1)
            for ranks in everyone:
                ranks.finish()
        yield
    finally:
        processes = [process for ranks in everyone for process in ranks.processes]
        for process in processes:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
        for process in processes:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def is_installed():
    return os.path.isabs(find_nccl()) or bool(ctypes.util.find_library("nccl"))


def over_shunt(tools, plugin, **settings):
    library = os.path.abspath(os.path.join(tools, "../lib/libnccl-net-shunt.so"))
    return Ranks(plugin, NCCL_NET_PLUGIN=library, NCCL_NET="Shunt", SHUNT_PLUGINS=plugin, **settings)


def over_sockets(name, **settings):
    return Ranks(name, NCCL_NET_PLUGIN="none", NCCL_NET="Socket", **settings)


def bench(tools, chosen, repeats):
    """`chosen` has the rows for each plug-in."""
    ours = {plugin: over_shunt(tools, plugin) for plugin in chosen}
    default = over_sockets("NCCL's sockets")
    tuned = [over_sockets(f"sockets, {threads} threads x {sockets}",
                          NCCL_SOCKET_NTHREADS=str(threads), NCCL_NSOCKS_PERTHREAD=str(sockets))
             for threads, sockets in SOCKET_TUNINGS]
    jobs = {row.job for table in chosen.values() for row in table}
    with running([*ours.values(), default, *tuned], jobs):
        best = {job: max(tuned, key=lambda ranks, job=job: ranks.measure(job).bytes_per_s)
                for job in jobs}
        for plugin, table in chosen.items():
            print_columns(f"nccl {plugin} (all-reduce, {RANKS} ranks)")
            for row in table:
                compare(Entrant(ours[plugin]), Entrant(default), row, repeats)
                compare(Entrant(ours[plugin]), Entrant(best[row.job]), rows.untargeted(row), repeats)
