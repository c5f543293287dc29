#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Fails if a source includes a header against the direction of the layers."""

import os
import re
import sys
from pathlib import Path

TOPS = ("examples", "include", "kernel", "lib", "tools")
# What the compiler searches after the file's own folder.
SEARCHED = ("lib", "tools", "kernel", "tests")
# By folder: system headers that must stay out of it.
FOREIGN = {"lib/hca": r"cuda|hwloc", "include/shunt": r"cuda|hwloc|infiniband",
           "kernel/broker": r"rdma/"}


def read_layers():
    layers = {}
    for line in Path(__file__).with_name("allowed").read_text().splitlines():
        if words := line.split("#")[0].split():
            if later := [word for word in words[1:] if word not in layers]:
                sys.exit(f"tests/layers/allowed: {words[0]} names {later[0]}, which is not above it")
            layers[words[0]] = set(words)
    return layers


def layer_of(path, layers):
    return next((str(folder) for folder in path.parents if str(folder) in layers), None)


def resolve(source, name):
    paths = (Path(os.path.normpath(Path(folder, name))) for folder in (source.parent, *SEARCHED))
    return next((path for path in paths if path.exists()), None)


def faults_in(source, text, layers):
    layer = layer_of(source, layers)
    if not layer:
        yield f"{source}: its folder is not in tests/layers/allowed"
        return
    for quote, name in re.findall(r'^\s*#\s*include\s*([<"])(.*)[">]', text, re.MULTILINE):
        header = resolve(source, name)
        if header and layer_of(header, layers) not in layers[layer]:
            yield f"{source}: {layer} may not include {header}"
        if quote == "<" and any(source.is_relative_to(folder) and re.match(pattern, name)
                                for folder, pattern in FOREIGN.items()):
            yield f"{source}: {layer} may not include <{name}>"


def main():
    layers = read_layers()
    for source, text in (("lib/util/x.c", '#include "transport/wire.h"'),
                         ("tools/stat/x.c", '#include "../../lib/util/log.h"'),
                         ("lib/adapters/nccl/x.c", "#include <util/log.h>"),
                         ("lib/hca/shm/x.c", "#include <cuda.h>"),
                         ("lib/new/x.c", "")):
        assert list(faults_in(Path(source), text, layers)), f"'{text}' in {source} was not noticed"
    sources = sorted(path for top in TOPS for path in Path(top).rglob("*")
                     if path.suffix in (".c", ".h", ".cu", ".cuh"))
    if faults := [fault for path in sources for fault in faults_in(path, path.read_text(), layers)]:
        sys.exit("\n".join(faults))
    print(f"The includes of {len(sources)} files go down only.")


if __name__ == "__main__":
    main()
