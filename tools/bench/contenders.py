# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""One run of shunt_perftest or of ucx_perftest, with its figures in the same units."""

import dataclasses
import json
import os
import re
import shutil
import socket
import subprocess
import time

RUN_LIMIT_S = 120
SERVER_START_S = 20
KIB = 1 << 10
MIB = 1 << 20
UCX_WINDOWS = (1, 8, 32, 256)
# Under our names, ucx_perftest would test a bare device, as shunt_perftest's verbs tests do.
UCX_TESTS = {"put_lat": "ucp_put_lat", "am_lat": "ucp_am_lat"}

HOW_TO_GET_UCX = """\
The targets are set against UCX 1.22. To get it, with no need for root:
    micromamba create -y -p ~/ucx -c conda-forge ucx=1.22
    make bench UCX=~/ucx
Debian's ucx-utils is 1.13: slower on shared memory, but at times faster on TCP. To take the better:
    make bench UCX="~/ucx /usr\""""


class BenchError(Exception):
    """Its text is for the user."""


@dataclasses.dataclass(frozen=True)
class Job:
    """What both contenders are asked to do."""

    test: str
    size: int
    iters: int
    memory: str = "malloc"


@dataclasses.dataclass(frozen=True)
class Figures:
    """Named as in shunt_perftest's JSON."""

    bytes_per_s: float
    msgs_per_s: float = None
    lat_us_avg: float = None
    lat_us_p50: float = None
    lat_us_post: float = None
    bytes_per_idle_peer: int = None


def run(command, **options):
    """Returns what the command printed."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=RUN_LIMIT_S,
                              check=False, **options)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(f"cannot run {words[0]}: {error}") from error
    if done.returncode:
        raise BenchError(f"`{' '.join(words)}` ended with status {done.returncode}:\n"
                         f"{done.stdout}{done.stderr}")
    return done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment_with(settings):
    """Made anew for each run, since an MPS daemon is named in ours only while it lasts."""
    return dict(os.environ, **settings)


class Shunt:
    name = "Shunt"

    def __init__(self, folder, cpus, plugin):
        self.program = os.path.join(folder, "shunt_perftest")
        self.devinfo = os.path.join(folder, "shunt_devinfo")
        self.cpus = cpus
        self.settings = dict(SHUNT_PLUGINS=plugin, SHUNT_NICS="lo")

    def version(self):
        return "Shunt " + run([self.program, "--version"]).split()[-1]

    def gpu_name(self):
        found = json.loads(run([self.devinfo, "--json"], env=environment_with(self.settings)))
        if not found["gpus"]:
            raise BenchError(found["why_no_gpu"])
        return found["gpus"][0]["name"]

    def measure(self, job, flags=()):
        line = json.loads(run([self.program, "--pair", "--json", "-c", "%d,%d" % self.cpus,
                               "-t", job.test, "-s", job.size, "-n", job.iters,
                               "-m", job.memory, *flags],
                              env=environment_with(self.settings)))
        return Figures(**{field.name: line.get(field.name)
                          for field in dataclasses.fields(Figures)})


class Ucx:
    def __init__(self, folder, cpus, transports):
        search = os.path.join(os.path.expanduser(folder), "bin") if folder else None
        self.program = shutil.which("ucx_perftest", path=search)
        if not self.program:
            raise BenchError(f"there is no ucx_perftest in {search or 'PATH'}.\n{HOW_TO_GET_UCX}")
        self.cpus = cpus
        self.settings = dict(UCX_TLS=transports)
        if transports == "tcp":
            self.settings["UCX_NET_DEVICES"] = "lo"
        self.name = self._version()

    def _version(self):
        info = os.path.join(os.path.dirname(self.program), "ucx_info")
        found = os.path.exists(info) and re.search(r"\d+\.\d+\.\d+", run([info, "-v"]))
        return f"UCX {found[0] if found else 'of unknown version'}"

    def _takes_memory_handles(self):
        """Whether it has -z, the counterpart of memory from shunt_alloc()."""
        usage = subprocess.run([self.program, "-h"], capture_output=True, text=True, check=False)
        return " -z " in usage.stdout

    def flag_choices(self, job):
        """The settings among which its fastest is sought."""
        if job.test.endswith("_lat"):
            return [()]
        choices = [("-O", str(window)) for window in UCX_WINDOWS]
        if job.memory == "shunt" and self._takes_memory_handles():
            choices += [(*choice, "-z") for choice in choices]
        return choices

    def measure(self, job, flags=()):
        environment = environment_with(self.settings)
        both = [self.program, "-p", str(free_port()), "-t", UCX_TESTS.get(job.test, job.test),
                "-s", str(job.size), "-n", str(job.iters),
                "-m", "cuda" if job.memory == "cuda" else "host", *flags]
        with subprocess.Popen([*both, "-c", str(self.cpus[1])], env=environment, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
            try:
                output = self._run_client([*both, "-c", self.cpus[0], "-f", "-v", "127.0.0.1"],
                                          environment, server)
                server.communicate(timeout=SERVER_START_S)
            except (BenchError, subprocess.TimeoutExpired) as error:
                server.kill()
                raise BenchError(f"{error}\nIts server said:\n{server.communicate()[0]}") from error
            finally:
                server.kill()
        return self._parse(output, job)

    @staticmethod
    def _run_client(command, environment, server):
        deadline = time.monotonic() + SERVER_START_S
        while True:
            time.sleep(0.05)
            try:
                return run(command, env=environment)
            except BenchError as error:
                starting = server.poll() is None and time.monotonic() < deadline
                if not starting or "Connection refused" not in str(error):
                    raise

    @staticmethod
    def _parse(output, job):
        rows = re.findall(r"^ *\d+(?:,[\d.naif-]+){7}$", output, re.MULTILINE)
        if not rows:
            raise BenchError(f"ucx_perftest printed no figures:\n{output}")
        # Of each pair of columns the first is for the last second alone. Its MB is 2^20 bytes.
        iters, p50, _, average, _, mib_per_s, _, rate = map(float, rows[-1].split(","))
        if iters != job.iters:
            raise BenchError(f"ucx_perftest ran {iters:.0f} iterations, not {job.iters}")
        return Figures(mib_per_s * MIB, rate, average, p50)
