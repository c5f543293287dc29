# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What a library exports, and the types of that, held by abidiff.

abidw does not read the library itself, whose debug information tells of private types and depends
on how it was built. It reads a shadow: the same symbols, versions and soname, each defined as the
headers declare it, and empty.
"""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from compiler import GCC, Broken, includes, output_of
from growth import is_size_tagged, is_spare

ABIDW = ["abidw", "--no-architecture", "--no-comp-dir-path", "--no-corpus-path", "--no-elf-needed",
         "--no-parameter-names", "--no-show-locs", "--no-write-default-sizes",
         "--drop-undefined-syms", "--type-id-style", "hash"]
# Without --harmless, a field could be renamed.
ABIDIFF = ["abidiff", "--no-default-suppression", "--no-added-syms", "--harmless"]


@dataclass
class Symbols:
    # The version of each; empty if it has none.
    versions: dict[str, str]
    soname: str = ""


@dataclass
class Library:
    name: str
    symbols: Symbols
    headers: list[str]
    flags: list[str] = field(default_factory=list)
    # Of what no header declares.
    declarations: str = ""


def symbols_of(*files: Path) -> Symbols:
    """Several files must all export the same."""
    found = []
    for file in files:
        listing = output_of("nm", "--defined-only", "-g" if file.suffix == ".a" else "-D", str(file))
        soname = re.search(r"soname: \[(.*)\]", output_of("readelf", "-d", str(file)))
        found.append(Symbols(dict(re.findall(r" [^A] (\w+)(?:@@(\S+))?$", listing, re.MULTILINE)),
                             soname[1] if soname else ""))
        if found[-1] != found[0]:
            raise Broken(f"{file} does not export what {files[0]} does")
    return found[0]


def shadow_source(library: Library, work: Path) -> str:
    # The macro keeps the insides of glibc's FILE out.
    source = "#define __struct_FILE_defined 1\n" + includes(library.headers) + library.declarations
    output_of(*GCC, *library.flags, "-fsyntax-only", "-aux-info", f"{work}/calls", "-", given=source)
    calls = {name: prototype for prototype, name in
             re.findall(r"\*/ extern (.*?(\w+) \((?!\*).*);$", (work / "calls").read_text(),
                        re.MULTILINE)}
    for name in sorted(library.symbols.versions):
        source += f"{calls[name]} {{}}\n" if name in calls else f"__typeof__({name}) {name};\n"
    return source


def version_script(symbols: Symbols) -> str:
    nodes: dict[str, str] = {}
    for name, version in sorted(symbols.versions.items()):
        nodes[version] = nodes.get(version, "") + f"{name}; "
    return "".join(f"{version} {{ global: {names}local: *; }};\n" for version, names in nodes.items())


def shortened(text: str) -> str:
    """With a line for each field and call, and no attribute that is always the same.

    A variable's size goes too: it is that of its type, which is where growth is judged.
    """
    text = re.sub(r" (access='public'|visibility='default'|binding='global'|size='\d+'|"
                  r"(mangled-name|path)='[^']*')", "", text)
    return re.sub(r"\n +(?=</|<(parameter|return|subrange)|<var-decl(?!.*elf-symbol-id))|(?<=\n) +",
                  "", text)


def describe(library: Library) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work, soname = Path(folder), library.symbols.soname
        (work / "versions").write_text(version_script(library.symbols))
        output_of(*GCC, *library.flags, "-g", "-w", "-fPIC", "-shared", "-nostdlib",
                  f"-Wl,--version-script={work}/versions" + (f",-soname,{soname}" if soname else ""),
                  "-o", f"{work}/shadow.so", "-", given=shadow_source(library, work))
        return shortened(output_of(*ABIDW, f"{work}/shadow.so"))


def name_of(member: Element) -> str:
    return member[0].get("name", "")


def offset_of(member: Element) -> int:
    return int(member.get("layout-offset-in-bits", 0))


def undo_growth(new: Element, old: Element, old_types: Element, new_types: Element) -> None:
    """Takes out of a struct the fields that lie past its old end, or in what was spare."""
    old_size = int(old.attrib["size-in-bits"])
    ends = [offset_of(member) for member in old[1:]] + [old_size]
    if is_size_tagged([name_of(member) for member in old]) and \
            int(new.attrib["size-in-bits"]) > old_size:
        new[:] = [member for member in new if offset_of(member) < old_size]
        new.set("size-in-bits", str(old_size))
    known = {name_of(member) for member in old if not is_spare(name_of(member))}
    for spare, end in zip(old, ends):
        if is_spare(name_of(spare)):
            kept = [member for member in new
                    if name_of(member) in known or not offset_of(spare) <= offset_of(member) < end]
            new[:] = sorted([*kept, spare], key=offset_of)
            lend_type(spare[0].attrib["type-id"], old_types, new_types)


def lend_type(type_id: str, old_types: Element, new_types: Element) -> None:
    """An id is a hash of the type's name, and so means the same in both."""
    if new_types.find(f"*[@id='{type_id}']") is not None:
        return
    for definition in old_types.findall(f"*[@id='{type_id}']"):
        new_types.insert(0, definition)
        for part in definition.iterfind(".[@type-id]"):
            lend_type(part.attrib["type-id"], old_types, new_types)


def without_growth(text: str, record: Path) -> bytes:
    """abidiff's own rule for a struct that grows would hide changes to its old fields too."""
    corpus = ElementTree.fromstring(text)
    old_types, new_types = ElementTree.parse(record).findall("abi-instr")[0], corpus.findall("abi-instr")[0]
    for old in old_types.findall("class-decl[@size-in-bits]"):
        for new in new_types.findall(f"class-decl[@size-in-bits][@name='{old.get('name')}']"):
            undo_growth(new, old, old_types, new_types)
    known = {value.get("name") for value in old_types.iter("enumerator")}
    for enum in new_types.findall("enum-decl"):
        enum[:] = [part for part in enum if part.tag != "enumerator" or part.get("name") in known]
    return ElementTree.tostring(corpus).replace(b'"', b"'")


def check(library: Library, record: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".abi") as current:
        current.write(without_growth(describe(library), record))
        current.flush()
        output_of(*ABIDIFF, str(record), current.name)
