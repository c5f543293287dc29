#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Sends PyTorch's expandable segments between two processes. Usage: test_pytorch.py LIBSHUNT"""

import ctypes
import importlib.util
import multiprocessing
import os
import sys

ADDRESS_BYTES = 128
PROTOCOL_MAPPED = 2
TIMEOUT_S = 120


class OpAttr(ctypes.Structure):
    _fields_ = [("size", ctypes.c_uint32), ("flags", ctypes.c_uint32), ("after", ctypes.c_void_p)]


class Status(ctypes.Structure):
    _fields_ = [
        ("peer", ctypes.c_void_p),
        ("tag", ctypes.c_uint64),
        ("length", ctypes.c_uint64),
        ("sent_length", ctypes.c_uint64),
        ("protocol", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32 * 3),
    ]


def run_rank(rank, pipe, library):
    import torch

    if not torch.cuda.is_available():
        sys.exit(77)
    shunt = ctypes.CDLL(library)
    shunt.shunt_last_error.restype = ctypes.c_char_p

    def call(name, *args):
        if getattr(shunt, "shunt_" + name)(*args):
            raise RuntimeError(f"shunt_{name}: {shunt.shunt_last_error().decode()}")

    context, worker, peer, request = (ctypes.c_void_p() for _ in range(4))
    address = ctypes.create_string_buffer(ADDRESS_BYTES)
    call("context_create", None, ctypes.byref(context))
    call("worker_create", context, None, ctypes.byref(worker))
    call("worker_address", worker, address)
    pipe.send(address.raw)
    call("connect", worker, pipe.recv(), ctypes.c_size_t(ADDRESS_BYTES), ctypes.byref(peer))

    # The long ones span several 20 MiB chunks, which empty_cache() unmaps between rounds.
    for seed, count in enumerate([3, 30_000_000, 30_000_000, 70_000_001]):
        expected = torch.arange(count, dtype=torch.int32, device="cuda") + seed
        tensor = torch.zeros_like(expected) if rank else expected.clone()
        attr, status, tag = OpAttr(), Status(), ctypes.c_uint64(0)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        shunt.shunt_cuda_after_stream(ctypes.byref(attr), stream)
        buffer = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
        if rank:
            call("tag_recv", worker, peer, *buffer, tag, tag, ctypes.byref(attr),
                 ctypes.byref(request))
        else:
            call("tag_send", peer, *buffer, tag, ctypes.byref(attr), ctypes.byref(request))
        call("wait", ctypes.byref(request), TIMEOUT_S * 500, ctypes.byref(status))
        assert torch.equal(tensor, expected)
        assert status.protocol == PROTOCOL_MAPPED, f"took protocol {status.protocol}"
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        del tensor, expected
        torch.cuda.empty_cache()
    call("peer_close", peer, TIMEOUT_S * 500)
    shunt.shunt_context_destroy(context)


def main():
    if not importlib.util.find_spec("torch"):
        print("1..0 # SKIP PyTorch is not installed")
        return 0
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    ranks = [
        multiprocessing.Process(target=run_rank, args=(rank, pipe, sys.argv[1]), daemon=True)
        for rank, pipe in enumerate(multiprocessing.Pipe())
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(TIMEOUT_S)
    if all(process.exitcode == 77 for process in ranks):
        print("1..0 # SKIP PyTorch finds no GPU")
        return 0
    passed = all(process.exitcode == 0 for process in ranks)
    print("ok" if passed else "not ok", "1 - expandable_segments_are_mapped\n1..1")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
