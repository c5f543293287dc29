#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Clears gcov's counts in a build folder, or reports which lines of lib/ have run.

usage: tests/coverage/counts.py reset FOLDER
       tests/coverage/counts.py report FOLDER MINIMUM_PERCENT
"""
import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# For each file, whether each line that holds code has run.
Lines = dict[str, dict[int, bool]]


def notes_in(build: Path) -> list[Path]:
    notes = sorted(build.rglob("*.gcno"))
    if not notes:
        sys.exit(f"{build} holds no instrumented build: run `make coverage`")
    return notes


def reset(build: Path) -> None:
    """Leaves empty files, which a test that has given up root could not create."""
    for notes in notes_in(build):
        counts = notes.with_suffix(".gcda")
        counts.write_bytes(b"")
        counts.chmod(0o666)


def read_lines(build: Path) -> Lines:
    """A line of a header, or of a file that is compiled twice, has run if any copy has."""
    lines: Lines = defaultdict(lambda: defaultdict(bool))
    for notes in notes_in(build):
        counts = notes.with_suffix(".gcda")
        # gcov refuses an empty file, but takes a missing one to mean that nothing ran.
        if counts.exists() and not counts.stat().st_size:
            counts.unlink()
        gcov = subprocess.run([os.environ.get("GCOV", "gcov"), "--json-format", "--stdout", notes],
                              capture_output=True, text=True, check=False)
        if gcov.returncode:
            sys.exit(f"gcov cannot read {notes}: {gcov.stderr.strip()}")
        for file in json.loads(gcov.stdout)["files"]:
            name = os.path.relpath(file["file"])
            if name.startswith("lib/") and os.path.exists(name):
                for line in file["lines"]:
                    lines[name][line["line_number"]] |= line["count"] > 0
    return lines


def require_every_source(build: Path) -> None:
    """A file that was left out of the build would raise the figure."""
    built = {"lib/" + str(notes.relative_to(build).with_suffix(".c")).partition("lib/")[2]
             for notes in notes_in(build)}
    missing = sorted({str(source) for source in Path("lib").rglob("*.c")} - built)
    if missing:
        sys.exit(f"{len(missing)} files were not built, such as {missing[0]}: run `make deps-all`")


def missed_ranges(file: dict[int, bool]) -> list[str]:
    ranges = []
    for has_run, group in itertools.groupby(sorted(file), file.get):
        first, *rest = group
        if not has_run:
            ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ranges


def print_row(name: str, lines: list[bool]) -> float:
    percent = 100 * sum(lines) / len(lines)
    print(f"{name:24}{len(lines):7}{sum(lines):7}{percent:8.1f}%")
    return percent


def report(build: Path, minimum: float) -> None:
    require_every_source(build)
    lines = read_lines(build)
    folders: dict[str, list[bool]] = defaultdict(list)
    missed = build / "missed.txt"
    with missed.open("w") as output:
        for name, file in sorted(lines.items()):
            folders[os.path.dirname(name)] += file.values()
            if not all(file.values()):
                print(f"{name}:", *missed_ranges(file), file=output)

    print(f"{'Folder':24}{'Lines':>7}{'Run':>7}")
    for folder in sorted(folders):
        print_row(folder, folders[folder])
    percent = print_row("Total", list(itertools.chain(*folders.values())))
    print(f"{missed} lists the lines that never ran.")
    if percent < minimum:
        sys.exit(f"Line coverage is {percent:.2f}%, under the minimum of {minimum:g}%.")


def main() -> None:
    arguments = sys.argv[1:]
    if len(arguments) == 2 and arguments[0] == "reset":
        reset(Path(arguments[1]))
    elif len(arguments) == 3 and arguments[0] == "report":
        report(Path(arguments[1]), float(arguments[2]))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
