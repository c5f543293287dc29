# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A rank that joins one job before torch.distributed starts, and one after. Takes libshunt's path."""
import ctypes
import sys

import torch
import torch.distributed as dist

TIMEOUT_MS = 120000

shunt = ctypes.CDLL(sys.argv[1])
shunt.shunt_last_error.restype = ctypes.c_char_p


def call(name, *args):
    result = getattr(shunt, "shunt_" + name)(*args)
    if result < 0:
        sys.exit(f"{name}: {shunt.shunt_last_error().decode()}")
    return result


def create(name, *args):
    handle = ctypes.c_void_p()
    call(name, *args, ctypes.byref(handle))
    return handle


context = create("context_create", None)
worker = create("worker_create", context, None)
jobs = [create("job_join", worker, None, TIMEOUT_MS)]
dist.init_process_group("gloo")
jobs.append(create("job_join", worker, None, TIMEOUT_MS))

total = torch.ones(1)
dist.all_reduce(total)
for job in jobs:
    assert call("job_rank", job) == dist.get_rank()
    assert call("job_size", job) == total.item() > 1
    call("job_leave", job, TIMEOUT_MS)
dist.destroy_process_group()
shunt.shunt_context_destroy(context)
