# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""For the GPU comparison: a private MPS daemon, and the speed of a plain device copy."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time

from contenders import BenchError, Figures, run

MPS_CONTROL = "nvidia-cuda-mps-control"
STREAM_NON_BLOCKING = 1
WARMUP_COPIES = 200


@contextlib.contextmanager
def private_mps():
    """Within it, the processes that we start share the GPU at once, rather than take turns."""
    if not shutil.which(MPS_CONTROL):
        raise BenchError(f"{MPS_CONTROL} is not in PATH; it comes with NVIDIA's driver")
    with tempfile.TemporaryDirectory(prefix="shunt-mps-") as folder:
        os.environ["CUDA_MPS_PIPE_DIRECTORY"] = os.environ["CUDA_MPS_LOG_DIRECTORY"] = folder
        # The daemon would hold a pipe open for good.
        with open(os.path.join(folder, "start.log"), "w+", encoding="utf-8") as log:
            if subprocess.call([MPS_CONTROL, "-d"], stdin=subprocess.DEVNULL, stdout=log,
                               stderr=log):
                log.seek(0)
                raise BenchError(f"cannot start an MPS daemon: {log.read()}")
        try:
            yield
        finally:
            run([MPS_CONTROL], input="quit\n")
            del os.environ["CUDA_MPS_PIPE_DIRECTORY"], os.environ["CUDA_MPS_LOG_DIRECTORY"]


def require_mps_in_use():
    """A client that cannot reach the daemon runs without it, and says nothing."""
    if not run([MPS_CONTROL], input="get_server_list\n").strip():
        raise BenchError("the MPS daemon has started no server, so the processes took turns")


class DeviceCopy:
    """cuMemcpyAsync, back to back on one stream. A new process, as for the contenders."""

    name = "a plain device copy"

    @staticmethod
    def measure(job, flags=()):
        return Figures(float(run([sys.executable, "-B", __file__, job.size, job.iters])))


def time_copies(size, iters):
    driver = ctypes.CDLL("libcuda.so.1")
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    source, target, length = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_size_t(size)

    def call(name, *arguments):
        result = getattr(driver, name)(*arguments)
        if result:
            sys.exit(f"{name} failed with error {result}")

    def copy(times):
        began = time.perf_counter()
        for _ in range(times):
            call("cuMemcpyAsync", target, source, length, stream)
        call("cuStreamSynchronize", stream)
        return time.perf_counter() - began

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuStreamCreateWithPriority", ctypes.byref(stream), STREAM_NON_BLOCKING, 0)
    call("cuMemAlloc_v2", ctypes.byref(source), length)
    call("cuMemAlloc_v2", ctypes.byref(target), length)
    copy(WARMUP_COPIES)
    return size * iters / copy(iters)


if __name__ == "__main__":
    print(time_copies(int(sys.argv[1]), int(sys.argv[2])))
