#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Holds the tree in the current folder to its record, or rewrites the record.

Usage: hold.py check|record|overrule BUILD_FOLDER [OPEN_MPI_FLAG...]

`record` takes in what has been added, but refuses if anything has changed or gone. `overrule` does not.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import exports
import layouts
import names
import parts
from compiler import Broken

RECORD = Path("tests/abi/record")


@dataclass
class Part:
    record: Path
    describe: Callable[[], str]
    # Raises Broken.
    check: Callable[[Path], None]
    unasserted: Callable[[Path], list[str]] = lambda record: []


def all_parts(build: Path, mpi_flags: list[str]) -> Iterator[Part]:
    for library in parts.libraries(build, mpi_flags):
        yield Part(RECORD / f"{library.name}.abi", partial(exports.describe, library),
                   partial(exports.check, library))
    for unit in parts.units(mpi_flags):
        yield Part(RECORD / f"{unit.name}.asserts", partial(layouts.describe, unit),
                   partial(layouts.check, unit), partial(layouts.unasserted, unit))
    yield Part(RECORD / "names.txt", names.describe, names.check)


def breaches(held: list[Part]) -> Iterator[str]:
    for part in held:
        try:
            if part.record.exists():
                part.check(part.record)
        except Broken as error:
            yield f"{part.record} does not hold:\n{error}"


def orphans(held: list[Part]) -> Iterator[str]:
    for record in sorted(set(RECORD.glob("*")) - {part.record for part in held}):
        yield f"{record} is the record of nothing in tests/abi/parts.py."


def omissions(held: list[Part]) -> Iterator[str]:
    for part in held:
        if not part.record.exists():
            yield f"There is no {part.record}."
        else:
            yield from (f"{part.record} lacks {name}." for name in part.unasserted(part.record))


def refuse(faults: Iterator[str], advice: str) -> None:
    if said := "\n".join(faults):
        raise Broken(f"{said}\n{advice}")


def rewrite(held: list[Part]) -> None:
    texts = {part.record: part.describe() for part in held}
    RECORD.mkdir(exist_ok=True)
    for old in RECORD.iterdir():
        old.unlink()
    for record, text in texts.items():
        record.write_text(text)


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("check", "record", "overrule"):
        sys.exit(__doc__)
    action, held = sys.argv[1], list(all_parts(Path(sys.argv[2]), sys.argv[3:]))
    if action != "overrule":
        refuse(chain(orphans(held), breaches(held)),
               "What has been released can only grow: see docs/compatibility.md.")
    if action == "check":
        refuse(omissions(held), "Run 'make abi-record', and commit the result.")
        print(f"The interface holds to the {len(held)} parts of its record.")
    else:
        rewrite(held)


if __name__ == "__main__":
    try:
        main()
    except Broken as broken:
        sys.exit(str(broken))
