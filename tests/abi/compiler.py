# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Running the compiler and other programs on the tree, which is the current folder."""

import subprocess

# Always gcc, and none of the build's flags, so that the record depends on the sources alone.
GCC = ["gcc", "-std=gnu11", "-D_GNU_SOURCE", "-Iinclude", "-Ilib", "-xc"]


class Broken(Exception):
    """The interface cannot be read, or is not what was recorded."""


def output_of(*command: str, given: str = "") -> str:
    done = subprocess.run(command, input=given, text=True, capture_output=True, check=False)
    if done.returncode:
        raise Broken((done.stdout + done.stderr).strip() or f"{command[0]} failed")
    return done.stdout


def includes(files: list[str]) -> str:
    return "".join(f'#include "{file}"\n' for file in files)
