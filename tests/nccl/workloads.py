# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What each rank of pytorch.py does. A workload gets a function by which it reports."""

import os
import time

# Else asking for a GPU would start CUDA, which does not survive fork().
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
import torch.distributed as dist

BACKEND, DEVICE = "nccl", "cuda:0"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = (1, 8, 1021, 8 * KIB + 8, 100 * KIB + 3, MIB, 9 * MIB + 5, GIB)
# A prime, so that data which lands in the wrong step or line is wrong.
PERIOD = 1_000_003


def has_gpu():
    return torch.cuda.is_available() and dist.is_nccl_available()


def join(store, rank, size):
    torch.set_num_threads(1)
    dist.init_process_group(BACKEND, init_method=f"file://{store}", rank=rank, world_size=size,
                            device_id=torch.device(DEVICE))


def block(length, seeds):
    """A period of the sum of these seeds' patterns. Bytes wrap around, so any order is exact."""
    index = torch.arange(1, min(length, PERIOD) + 1, device=DEVICE)
    return sum(((index + seed * PERIOD) ** 2 % 65521 + index) for seed in seeds).to(torch.uint8)


def pieces(data, shares):
    """Yields views of `data` and what each should hold. Each equal share has its list of seeds."""
    for share, seeds in zip(data.view(len(shares), -1), shares):
        period = block(len(share), seeds)
        whole = len(share) - len(share) % len(period)
        for rows in share[:whole].view(-1, len(period)).split(64):
            yield rows, period.expand_as(rows)
        yield share[whole:], period[:len(share) - whole]


def blank(length):
    return torch.zeros(length, dtype=torch.uint8, device=DEVICE)


def filled(share, seeds):
    data = blank(share * len(seeds))
    for piece, pattern in pieces(data, [[seed] for seed in seeds]):
        piece.copy_(pattern)
    return data


# Each returns what it got, and the seeds of its shares. `length` is that of the longest buffer, but
# every rank's share has at least a byte.

def all_reduce(length, rank, size):
    data = filled(length, [rank])
    dist.all_reduce(data)
    return data, [range(size)]


def all_gather(length, rank, size):
    share = -(-length // size)
    gathered = blank(share * size)
    dist.all_gather_into_tensor(gathered, filled(share, [rank]))
    return gathered, [[other] for other in range(size)]


def reduce_scatter(length, rank, size):
    share = -(-length // size)
    ours = blank(share)
    dist.reduce_scatter_tensor(ours, filled(share, range(rank * size, (rank + 1) * size)))
    return ours, [range(rank, size * size, size)]


def all_to_all(length, rank, size):
    share = -(-length // size)
    received = blank(share * size)
    dist.all_to_all_single(received, filled(share, range(rank * size, (rank + 1) * size)))
    return received, [[other * size + rank] for other in range(size)]


def broadcast(length, rank, size):
    data = filled(length, [rank])
    dist.broadcast(data, length % size)
    return data, [[length % size]]


def send_recv(length, rank, size):
    received, before = blank(length), (rank - 1) % size
    for work in dist.batch_isend_irecv([
            dist.P2POp(dist.isend, filled(length, [rank]), (rank + 1) % size),
            dist.P2POp(dist.irecv, received, before)]):
        work.wait()
    return received, [[before]]


def sleep_until_done():
    """Spinning would take a core from the other ranks."""
    if DEVICE != "cpu":
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()


def is_exact(collective, length):
    data, shares = collective(length, dist.get_rank(), dist.get_world_size())
    sleep_until_done()
    return all(torch.equal(*pair) for pair in pieces(data, shares))


def collectives(report):
    for length in SIZES:
        for collective in all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, send_recv:
            began = time.monotonic()
            assert is_exact(collective, length), f"{collective.__name__} of {length} bytes is wrong"
            print(f"{collective.__name__} of {length} bytes: {time.monotonic() - began:.3f} s",
                  flush=True)
            if length == GIB:
                torch.cuda.empty_cache()
    dist.destroy_process_group()
    report(None)


def train(report):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.Tanh(),
                                 torch.nn.Linear(1024, 1024), torch.nn.Tanh(),
                                 torch.nn.Linear(1024, 8)).to(DEVICE)
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1)
    truth = torch.randn(64, 8).to(DEVICE)
    torch.manual_seed(1 + dist.get_rank())
    losses = []
    for _ in range(30):
        inputs = torch.randn(32, 64).to(DEVICE)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs @ truth)
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.02 * weights.grad
        losses.append(loss.item())
    dist.destroy_process_group()
    report(losses)


def reduce_until_error(report):
    data = blank(16 * MIB)
    dist.all_reduce(data)
    report(None)
    try:
        while True:
            # Otherwise it would run ahead, and block in CUDA, where no error reaches it.
            dist.all_reduce(data, async_op=True).wait()
    except RuntimeError as error:
        report((time.monotonic(), str(error)))
    # The other neighbour must not need a second death to notice.
    time.sleep(60)
