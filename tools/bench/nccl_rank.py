# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""One rank of an all-reduce, straight on libnccl. Usage: nccl_rank.py RANK RANKS

Rank 0 prints the communicator's id, which the others read. Then each line "BYTES ITERATIONS" is
answered with the seconds that one all-reduce took.
"""

import ctypes
import glob
import struct
import sys
import time

FLOAT32, SUM = 7, 0
STREAM_NON_BLOCKING = 1
ID_BYTES = 128


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * ID_BYTES)]


def find_nccl():
    """The copy that PyTorch brings, or else the system's."""
    for folder in sys.path:
        for path in glob.glob(f"{glob.escape(folder)}/nvidia/nccl/lib/libnccl.so.2"):
            return path
    return "libnccl.so.2"


def call(library, name, *arguments):
    result = getattr(library, name)(*arguments)
    if result:
        sys.exit(f"{name} failed with error {result}")


class Rank:
    def __init__(self, rank, ranks):
        self.rank, self.ranks = rank, ranks
        self.cuda, self.nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(find_nccl())
        self.stream, self.communicator = ctypes.c_void_p(), ctypes.c_void_p()
        context, name = ctypes.c_void_p(), UniqueId()
        call(self.cuda, "cuInit", 0)
        call(self.cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        call(self.cuda, "cuCtxSetCurrent", context)
        call(self.cuda, "cuStreamCreate", ctypes.byref(self.stream), STREAM_NON_BLOCKING)
        if rank:
            name = UniqueId.from_buffer_copy(bytes.fromhex(input()))
        else:
            call(self.nccl, "ncclGetUniqueId", ctypes.byref(name))
            print("id", bytes(name).hex(), flush=True)
        call(self.nccl, "ncclCommInitRank", ctypes.byref(self.communicator), ranks, name, rank)
        self.buffers = {}

    def allocate(self, size, value):
        address = ctypes.c_uint64()
        bits, = struct.unpack("I", struct.pack("f", value))
        call(self.cuda, "cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        call(self.cuda, "cuMemsetD32Async", address, bits, ctypes.c_size_t(size // 4), self.stream)
        return address

    def reduce(self, size, times):
        arguments = (*self.buffers[size], ctypes.c_size_t(size // 4), FLOAT32, SUM,
                     self.communicator, self.stream)
        began = time.perf_counter()
        for _ in range(times):
            call(self.nccl, "ncclAllReduce", *arguments)
        call(self.cuda, "cuStreamSynchronize", self.stream)
        return (time.perf_counter() - began) / times

    def prepare(self, size):
        self.buffers[size] = self.allocate(size, self.rank + 1), self.allocate(size, 0)
        self.reduce(size, 1)
        got = ctypes.create_string_buffer(size)
        call(self.cuda, "cuMemcpyDtoH_v2", got, self.buffers[size][1], ctypes.c_size_t(size))
        if got.raw != struct.pack("f", self.ranks * (self.ranks + 1) / 2) * (size // 4):
            sys.exit(f"an all-reduce of {size} bytes gave a wrong sum")

    def serve(self):
        for line in sys.stdin:
            size, iters = map(int, line.split())
            if size not in self.buffers:
                self.prepare(size)
            # It also brings the ranks together.
            self.reduce(size, max(1, iters // 10))
            print("seconds", self.reduce(size, iters), flush=True)
        call(self.nccl, "ncclCommDestroy", self.communicator)


if __name__ == "__main__":
    Rank(*map(int, sys.argv[1:])).serve()
