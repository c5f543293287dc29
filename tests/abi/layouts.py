# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Layouts and constants, held by static assertions. held.h has their macros."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import declarations
from compiler import GCC, Broken, includes, output_of
from growth import is_blob, is_size_tagged, is_spare, may_rise

MACROS = Path(__file__).with_name("held.h")


@dataclass
class Unit:
    """Files that can be compiled together."""

    name: str
    files: list[str]
    # Matches the tags and the macros to hold.
    chosen: str = ".*"
    flags: list[str] = field(default_factory=list)


def assertions(unit: Unit) -> Iterator[tuple[str, list[str]]]:
    """Each is its beginning, which names it, and the expressions whose values follow."""
    found = declarations.find(output_of(*GCC, *unit.flags, "-E", "-dD", "-",
                                        given=includes(unit.files)), unit.files)
    for name, enum in found.constants.items():
        if re.fullmatch(unit.chosen, enum or name):
            yield f"{'RISING' if may_rise(name) else 'VALUE'}({name},", [name]
    for name in found.texts:
        if re.fullmatch(unit.chosen, name):
            yield f"TEXT({name},", [name]
    for name, fields in found.types.items():
        tag = name.split()[-1]
        if not re.fullmatch(unit.chosen, tag):
            continue
        grows = is_size_tagged(fields) or is_blob(tag)
        yield f"{'GROWING' if grows else 'FIXED'}({name},", [f"sizeof({name})", f"_Alignof({name})"]
        for member in fields:
            if not is_spare(member):
                yield f"FIELD({name}, {member},", [f"offsetof({name}, {member})",
                                                   f"FIELD_BYTES({name}, {member})"]


def compile_with(unit: Unit, code: str, *flags: str) -> str:
    return output_of(*GCC, *unit.flags, "-w", "-fno-diagnostics-show-caret",
                     "-ftrack-macro-expansion=0", *flags, "-",
                     given=includes([*unit.files, str(MACROS)]) + code)


def values_of(unit: Unit, expressions: list[str], texts: set[str]) -> list[str]:
    """Read from the assembly, as a file that is included may not link."""
    code = "".join(f"const char held_{i}[] = {expression};\n" if expression in texts else
                   f"const long held_{i}[] = {{ (long)({expression}) }};\n"
                   for i, expression in enumerate(expressions))
    found = re.findall(r"^held_(\d+):\n\s*\.(\w+)\s+(.*)", compile_with(unit, code, "-S", "-o-"),
                       re.MULTILINE)
    values = {int(i): "0" if directive == "zero" else value for i, directive, value in found}
    return [values[i].replace(str(-2 ** 63), "INT64_MIN") for i in range(len(expressions))]


def describe(unit: Unit) -> str:
    wanted = list(assertions(unit))
    values = iter(values_of(unit, [expression for _, some in wanted for expression in some],
                            {some[0] for start, some in wanted if start.startswith("TEXT")}))
    return "".join(f"{start} {', '.join(next(values) for _ in some)});\n" for start, some in wanted)


def check(unit: Unit, record: Path) -> None:
    compile_with(unit, includes([str(record)]), "-fsyntax-only")
    # What has moved to a file that is merely included would drop out of the next record.
    known = tuple(f"{start} " for start, _ in assertions(unit))
    strays = [line for line in record.read_text().splitlines() if not line.startswith(known)]
    if strays:
        raise Broken(f"{strays[0]} is about nothing in {' or '.join(unit.files)}: "
                     "say in tests/abi/parts.py where that has gone")


def unasserted(unit: Unit, record: Path) -> list[str]:
    recorded = record.read_text()
    return [start.split("(")[1].rstrip(",") for start, _ in assertions(unit)
            if start + " " not in recorded]
