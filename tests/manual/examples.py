#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Compiles the C and CUDA in the README and the docs, and runs what is a whole program.

Usage: examples.py BUILD_FOLDER [MPI_FLAG...]

A fragment's functions stay as they are, and its statements become one more. The names that it
takes for granted are declared in context.h.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^```(?:c|c\+\+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A directive, or a function whose braces are on lines of their own.
OUTER = re.compile(r"^#.*\n|^\w.*\)\n\{\n(?:.*\n)*?\}\n", re.MULTILINE)
WARNINGS = ["-Wall", "-Werror", "-Wno-unused-variable", "-Wno-unused-but-set-variable"]


def whole_file(code):
    outer = "".join(OUTER.findall(code))
    statements = re.sub(r"^\.\.\.$", "", OUTER.sub("", code), flags=re.MULTILINE)
    return f'#include "context.h"\n{outer}void fragment(void)\n{{\n{statements}}}\n'


def commands_for(code, work, build, mpi_flags):
    is_cuda = "<<<" in code or "__global__" in code
    is_program = "int main(" in code
    source, program = work / ("example.cu" if is_cuda else "example.c"), work / "example"
    source.write_text(code if is_program else whole_file(code))
    includes = ["-Iinclude", f"-I{Path(__file__).parent}"]
    if "MPIX_" in code:
        includes += ["-DWITH_MPI", *mpi_flags]
    if is_cuda:
        return [["nvcc", *includes, "-Wno-deprecated-gpu-targets", "-ptx", source, "-o", program]]
    if not is_program:
        return [["cc", *WARNINGS, *includes, "-fsyntax-only", source]]
    return [["cc", *WARNINGS, *includes, source, f"-L{build}/lib", f"-Wl,-rpath,{build}/lib",
             "-lshunt", "-o", program], ["env", "SHUNT_NICS=lo", "timeout", "60", program]]


def main():
    build, mpi_flags = Path(sys.argv[1]).resolve(), sys.argv[2:]
    passed = failed = 0
    for page in (Path("README.md"), *sorted(Path("docs").glob("*.md"))):
        text = page.read_text()
        for block in BLOCK.finditer(text):
            place = f"{page}:{text.count(chr(10), 0, block.start()) + 1}"
            with tempfile.TemporaryDirectory() as work:
                commands = commands_for(block[1], Path(work), build, mpi_flags)
                if not shutil.which(commands[0][0]):
                    print(f"Left out the example at {place}: there is no {commands[0][0]}.")
                elif all(not subprocess.run(command, stdout=subprocess.DEVNULL).returncode
                         for command in commands):
                    passed += 1
                else:
                    print(f"FAILED: the example at {place}")
                    failed += 1
    print(f"{passed} examples in the docs compile, and {failed} do not.")
    sys.exit(failed > 0 or not passed)


if __name__ == "__main__":
    main()
