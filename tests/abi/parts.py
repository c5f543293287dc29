# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The parts of Shunt's interface."""

import re
from pathlib import Path

from exports import Library, Symbols, symbols_of
from layouts import Unit

KERNEL_FLAGS = [f"-I{Path(__file__).with_name('stand-ins')}", "-Ikernel/include"]
MPI_HEADER = "include/mpi-acx.h"
# A program defines it, and libshunt-ports1 calls it.
PORTS1_HANDLER = "ports1_RemoteActionHandler"

# What one process sends to another, or shares with it: files, and the tags and macros in them.
WIRE = [
    Unit("wire-link", ["lib/link/address.c", "lib/link/address.h", "lib/link/handshake.h"],
         r"packed_address|greeting|proof|challenge|prover|GREETING_MAGIC|LOOKUP_ID|"
         r"LINK_(VERSION|\w+_BYTES|MAX_IPS)"),
    Unit("wire-transport", ["lib/transport/wire.h"]),
    Unit("wire-rails", ["lib/transport/bond/frame.h"]),
    Unit("wire-mapped", ["lib/memory/memory.h", "lib/transport/regions.h", "lib/transport/rma/gate.h",
                         "lib/transport/share.c"],
         r"memory_handle|region_range|gate|GATE_CLOSING|claim|claim_word|BOARD_CLAIMS|CHUNK_BYTES"),
    Unit("wire-key", ["lib/transport/rma/key.h", "lib/transport/rma/key.c"],
         r"window_key|key_\w+|KEY_(MAGIC|VERSION)"),
    Unit("wire-soft-verbs", ["lib/hca/common/soft_wire.h"]),
    Unit("wire-nic", ["lib/hca/common/ib_address.h", "lib/hca/common/wr.h"],
         r"ib_wire_address|IB_ADDRESS_MAGIC|wr_flag|WR_(BUFFER_BYTES|M.._WINDOW)"),
    Unit("wire-shm", ["lib/hca/common/ring.h", "lib/hca/shm/shm.h", "lib/hca/shm/connect.c"],
         r"ring_control|RING_((CONTROL|HEADER)_BYTES|LENGTH_BITS|WRAP)|shm_(bells|address|hello)|SHM_\w+"),
    Unit("wire-loop", ["lib/hca/loop/qp.c"], r"loop_address|LOOP_\w+"),
    Unit("wire-tcp", ["lib/hca/tcp/wire.h"]),
    Unit("wire-job", ["lib/job/job.h", "lib/job/rank_set.h", "lib/job/seal.h", "lib/job/torch.c"],
         r"job_tag|card|clock_reading|TREE_FAN_OUT|rank_set|seal|verdict|(sealed_)?(notice|entry)"),
    Unit("wire-barrier", ["lib/job/barrier.c"], "note"),
    Unit("wire-channel", ["lib/channel/hub.h", "lib/channel/channel.c", "lib/channel/exchange.c"],
         r"card|question|memory_offer|(TAG|HANDLER)_\w+"),
    Unit("wire-nccl", ["lib/adapters/nccl/net.h", "lib/adapters/nccl/connection.c"],
         r"handle_tail|HANDLE_VERSION|note|note_type"),
    Unit("wire-ports1", [f"lib/adapters/ports1/{file}" for file in ("runtime.h", "actions.c", "dma.c")],
         r"message_id|segment_card|reply|call|look_up"),
]


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path().glob(pattern))


def with_mpi(mpi_flags: list[str]) -> list[str]:
    return [*mpi_flags, "-DMPIACX_WITHOUT_CUDA_HEADERS"]


def units(mpi_flags: list[str]) -> list[Unit]:
    shared = files("include/shunt/abi/*.h")
    public = [file for file in files("include/**/*.h") if file not in [*shared, MPI_HEADER]]
    return [Unit("public", public),
            Unit("shared", shared + files("examples/edu/driver/*.h")),
            Unit("driver", files("kernel/include/**/*.h"), flags=KERNEL_FLAGS),
            Unit("mpi-acx", [MPI_HEADER], flags=with_mpi(mpi_flags)),
            *WIRE]


def broker_symbols() -> Symbols:
    code = "".join(Path(file).read_text() for file in files("kernel/broker/*.c"))
    return Symbols(dict.fromkeys(re.findall(r"EXPORT_SYMBOL_GPL\((\w+)\)", code), ""))


def nccl_declarations() -> str:
    code = Path("lib/adapters/nccl/plugin.c").read_text()
    return "".join(f"extern {table};\n" for table in re.findall(r"SHUNT_API (.*) = \{", code))


def libraries(build: Path, mpi_flags: list[str]) -> list[Library]:
    headers = files("include/shunt/*.h")
    ports1 = symbols_of(build / "lib/libshunt-ports1.so")
    ports1.versions.setdefault(PORTS1_HANDLER, min(ports1.versions.values()))
    return [
        Library("libshunt", symbols_of(build / "lib/libshunt.so"), headers),
        Library("libshunt-ports1", ports1, headers),
        Library("libmpi-acx", symbols_of(build / "obj/openmpi/libmpi-acx.a"), [MPI_HEADER],
                with_mpi(mpi_flags)),
        Library("libnccl-net-shunt", symbols_of(build / "lib/libnccl-net-shunt.so"),
                ["lib/adapters/nccl/interface.h"], declarations=nccl_declarations()),
        Library("plug-ins", symbols_of(*sorted(build.glob("lib/shunt/shunt-*.so"))), headers),
        Library("shunt.ko", broker_symbols(), files("kernel/include/**/*.h"), KERNEL_FLAGS),
    ]
