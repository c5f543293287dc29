#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Fails if an include, or a symbol of the given objects, goes against the direction of the layers.

Usage: check.py OBJECT_FOLDER OBJECT...
"""

import os
import re
import subprocess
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


def includes_in(text):
    return re.findall(r'^\s*#\s*include\s*([<"])(.*)[">]', text, re.MULTILINE)


def faults_in(source, text, layers):
    layer = layer_of(source, layers)
    if not layer:
        yield f"{source}: its folder is not in tests/layers/allowed"
        return
    for quote, name in includes_in(text):
        header = resolve(source, name)
        if header and layer_of(header, layers) not in layers[layer]:
            yield f"{source}: {layer} may not include {header}"
        if quote == "<" and any(source.is_relative_to(folder) and re.match(pattern, name)
                                for folder, pattern in FOREIGN.items()):
            yield f"{source}: {layer} may not include <{name}>"


def read_references(folder, objects):
    """Lists (user, symbol, definer). A public header or an extern hides these from the includes."""
    listing = subprocess.check_output(["nm", "-A", "-P", "-g", *objects], text=True)
    definers, uses = {}, []
    for name, symbol, kind in re.findall(r"^(.*): (\S+) (\S)", listing, re.MULTILINE):
        path = Path(name).relative_to(folder)
        if kind in "Uvw":
            uses.append((path, symbol))
        else:
            definers[symbol] = path
    return [(path, symbol, definers[symbol]) for path, symbol in uses if symbol in definers]


def upward(references, layers):
    return [f"{user}: {layer_of(user, layers)} may not use {symbol}, of {definer}"
            for user, symbol, definer in references
            if layer_of(definer, layers) not in layers.get(layer_of(user, layers), ())]


def needless(references, layers):
    used = {(layer_of(user, layers), layer_of(definer, layers)) for user, _, definer in references}
    return [f"tests/layers/allowed: {layer} uses nothing of {lower}" for layer in layers
            for lower in sorted(layers[layer] - {layer}) if (layer, lower) not in used]


def check_self(layers):
    for source, text in (("lib/util/x.c", '#include "transport/wire.h"'),
                         ("tools/stat/x.c", '#include "../../lib/util/log.h"'),
                         ("lib/adapters/nccl/x.c", "#include <util/log.h>"),
                         ("lib/hca/shm/x.c", "#include <cuda.h>"),
                         ("lib/new/x.c", "")):
        assert list(faults_in(Path(source), text, layers)), f"'{text}' in {source} was not noticed"
    call = (Path("lib/topo/x.o"), "shunt_device_open", Path("lib/verbs/device.o"))
    assert upward([call], layers), "a call from topo to verbs was not noticed"
    assert needless([call], layers), "allowances that nothing uses were not noticed"


def main():
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    layers = read_layers()
    check_self(layers)
    texts = {path: path.read_text() for top in TOPS for path in sorted(Path(top).rglob("*"))
             if path.suffix in (".c", ".h", ".cu", ".cuh")}
    includes = [(path, name, header) for path, text in texts.items()
                for _, name in includes_in(text) if (header := resolve(path, name))]
    references = read_references(sys.argv[1], sys.argv[2:])
    faults = [fault for path, text in texts.items() for fault in faults_in(path, text, layers)]
    if faults := faults + upward(references, layers) + needless(includes + references, layers):
        sys.exit("\n".join(faults))
    print(f"The includes of {len(texts)} files, and {len(references)} references between "
          "libshunt's objects, go down only.")


if __name__ == "__main__":
    main()
