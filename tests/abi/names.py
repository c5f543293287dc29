# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The names that scripts and source code rely on, and that no binary interface shows.

They are read from the sources, since some keys are printed only beside a GPU or a NIC.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from compiler import Broken

JSON_KEY = r'\\"(\w+)\\":|\b(?:json_member|put_\w+)\((?:[^;\n]*?, )?"(\w+)"[,)]'
# Besides its own folder.
JSON_SOURCES = {"topo": ["lib/topo/write_json.c"]}


def text_of(*patterns: str) -> str:
    return "".join(path.read_text() for pattern in patterns for path in sorted(Path().glob(pattern)))


def flags_in(code: str) -> Iterator[str]:
    for name, argument in re.findall(r'\{ "([\w-]+)", (\w+)_argument', code):
        yield f"--{name}" + ("" if argument == "no" else " VALUE")
    for letters in re.findall(r'(?:getopt_long\(argc, argv,|short_options\[\] =)\s*":(.*?)"', code):
        for letter, colon in re.findall(r"(\w)(:?)", letters):
            yield f"-{letter}" + (" VALUE" if colon else "")


def keys_in(code: str) -> Iterator[str]:
    """A key that is in several objects is listed for each."""
    seen: Counter[str] = Counter()
    for printed, passed in re.findall(JSON_KEY, code):
        key = printed or passed
        seen[key] += 1
        yield key if seen[key] == 1 else f"{key} ({seen[key]})"


def tool_names() -> Iterator[str]:
    for tool in (main.parent.name for main in Path("tools").glob("*/main.c")):
        code = text_of(f"tools/{tool}/*.c", *JSON_SOURCES.get(tool, []))
        yield from (f"shunt_{tool} flag {flag}" for flag in flags_in(code))
        yield from (f"shunt_{tool} key {key}" for key in keys_in(code))
        yield from (f"shunt_{tool} test {test}" for test in re.findall(r'"(\w+_(?:lat|bw))"', code))


def setting_names() -> Iterator[str]:
    constants = re.findall(r"#define (\w+)", text_of("include/**/*.h"))
    for name in re.findall(r'"((?:SHUNT|MPIACX)_[A-Z_]+)"', text_of("lib/**/*.[ch]")):
        if name not in constants:
            yield f"setting {name}"
    for name in re.findall(r'\{ "(\w+)", offsetof\(struct nic_options', text_of("lib/hca/**/*.c")):
        yield f"setting SHUNT_RDMA {name}"
    for folder in Path("kernel").iterdir():
        for name in re.findall(r"module_param(?:_named)?\((\w+)", text_of(f"{folder}/*.c")):
            yield f"parameter {folder.name} {name}"
    yield from (f"plug-in {file.parent.name}" for file in Path("lib/hca").glob("*/plugin.c"))


def source_names() -> Iterator[str]:
    headers = text_of("include/**/*.h", "kernel/include/**/*.h")
    yield from (f"macro {name}" for name in re.findall(r"#define (\w+)\(", headers))
    for result, name, parameters in re.findall(
            r"^\w+_INLINE\s+([^(]*?)\s*\b(?!shunt_dev_)(\w+)\(([^)]*)\)",
            headers + text_of("include/shunt/*.cuh"), re.MULTILINE):
        types = re.sub(r"\s*\w+(,|$)", r"\1", " ".join(parameters.split()))
        yield f"inline {result} {name}({types})"
    for body in re.findall(r"enum shunt_scope \{(.*?)\}", text_of("include/**/*.cuh"), re.DOTALL):
        yield from (f"scope {name}" for name in re.findall(r"^\s*(\w+)", body, re.MULTILINE))
    for header in [*Path("include").rglob("*.h"), *Path("include/shunt").glob("*.cuh")]:
        yield f"header {header.relative_to('include')}"


def describe() -> str:
    return "".join(sorted({f"{name}\n" for name in [*tool_names(), *setting_names(), *source_names()]}))


def check(record: Path) -> None:
    gone = sorted(set(record.read_text().splitlines()) - set(describe().splitlines()))
    if gone:
        raise Broken("\n".join(f"this is gone: {name}" for name in gone))
