#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Plants changes, and sees which of them the record lets pass. Its arguments are those of hold.py."""

import os
import re
import shutil
import sys
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

import exports
import hold
import layouts
from compiler import GCC, Broken, output_of

ROOT = Path.cwd()

TOY = """
#define TOY_FLAG (1u << 3)
#define TOY_NAME "toy"
enum toy_kind { TOY_A, TOY_B };
struct toy_attr { unsigned size; int count; int reserved[2]; int (*call)(int); char last; };
struct toy_plain { int first, second; };
struct toy_inner { unsigned size; };
struct toy_outer { struct toy_inner inner; int after; };
int toy_open(const struct toy_attr *attr, enum toy_kind kind);
int toy_read(struct toy_plain *plain, struct toy_outer *outer);
extern const struct toy_attr toy_table;
"""
TOY_LINK = "-soname,toy.so.0 TOY_1 { toy_*; };"

EXPORTS, LAYOUTS = {"exports"}, {"layouts"}
BOTH = EXPORTS | LAYOUTS
GROW = ("char last;", "char last; long more; struct toy_new { int x; } *pointer;")

# What is planted, the checks that must fail, and the replacements.
PLANTS = [
    ("all that may be added", set(), GROW, ("TOY_B", "TOY_B, TOY_C"),
     ("int reserved[2]", "int used, reserved"),
     ("extern", "int toy_added(void);\n#define TOY_ADDED 1\nextern"), ("*attr,", "*renamed,")),
    ("a call is removed", EXPORTS, ("int toy_open", "int no_open")),
    ("a variable is removed", EXPORTS, ("toy_table", "no_table")),
    ("a parameter is added", EXPORTS, ("kind kind", "kind kind, int flags")),
    ("a result changes", EXPORTS, ("int toy_read", "long toy_read")),
    ("the version changes", EXPORTS, ("TOY_1", "TOY_2")),
    ("the soname changes", EXPORTS, ("so.0", "so.1")),
    ("a field's type changes as its struct grows", EXPORTS, GROW, ("int count", "float count")),
    ("a table's call changes as it grows", EXPORTS, GROW, ("(int)", "(long)")),
    ("a field goes into padding, which old callers do not zero", EXPORTS, ("last;", "last, more;")),
    ("a field is inserted", BOTH, ("int count;", "long more; int count;")),
    ("the last field is removed", BOTH, ("char last;", "")),
    ("a field is renamed", BOTH, ("count", "number")),
    ("two fields trade places", BOTH, ("first, second", "second, first")),
    ("a struct with no size grows", BOTH, ("second", "second, third")),
    ("a struct grows inside another", BOTH, ("size; }", "size, more; }")),
    ("an enum is renumbered", BOTH, ("TOY_A,", "TOY_A, TOY_C,")),
    ("an enumerator is removed", BOTH, (", TOY_B", "")),
    ("a flag changes", LAYOUTS, ("<< 3", "<< 4")),
    ("a flag is removed", LAYOUTS, ("TOY_FLAG", "TOY_OTHER")),
    ("a text changes", LAYOUTS, ('"toy"', '"yot"')),
]


class InScratchFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder)
        self.addCleanup(os.chdir, ROOT)
        os.chdir(folder)


class Toy(InScratchFolder):
    unit = layouts.Unit("toy", ["toy.h"])

    def build(self, *replacements):
        header, link = TOY, TOY_LINK
        for old, new in replacements:
            self.assertIn(old, header + link)
            header, link = header.replace(old, new), link.replace(old, new)
        soname, versions = link.split(" ", 1)
        Path("toy.h").write_text(header)
        Path("toy.map").write_text(versions)
        names = re.findall(r"(toy_\w+)(?:\(|;$)", header, re.MULTILINE)
        output_of(*GCC, "-shared", "-nostdlib", f"-Wl,{soname},--version-script=toy.map", "-otoy.so", "-",
                  given="".join(f"int {name};" for name in names))
        return exports.Library("toy", exports.symbols_of(Path("toy.so")), ["toy.h"])

    def setUp(self):
        super().setUp()
        Path("exports").write_text(exports.describe(self.build()))
        Path("layouts").write_text(layouts.describe(self.unit))

    def failures(self, library):
        for name, check, subject in [("exports", exports.check, library),
                                     ("layouts", layouts.check, self.unit)]:
            try:
                check(subject, Path(name))
            except Broken as error:
                # Not merely a plant that does not compile.
                self.assertRegex(str(error), "changes summary|SONAME changed|layouts:\\d+")
                yield name

    def test_growth_passes_and_changes_fail(self):
        for what, expected, *replacements in PLANTS:
            with self.subTest(what):
                self.assertEqual(set(self.failures(self.build(*replacements))), expected)

    def test_what_moves_out_of_sight_is_missed(self):
        Path("toy.h").rename("moved.h")
        Path("toy.h").write_text('#include "moved.h"')
        with self.assertRaisesRegex(Broken, "TOY_FLAG.* is about nothing in toy.h"):
            layouts.check(self.unit, Path("layouts"))

    def test_additions_need_assertions(self):
        self.assertEqual(layouts.unasserted(self.unit, Path("layouts")), [])
        self.build(("last;", "last; long more[2], (*hook)(int a, int b);"), ("TOY_B", "TOY_B, TOY_C = 7"),
                   ("extern", "#define TOY_MORE 2\ntypedef union { int a; } toy_u;\nextern"))
        self.assertCountEqual(layouts.unasserted(self.unit, Path("layouts")),
                              ["struct toy_attr, more", "struct toy_attr, hook", "TOY_C", "TOY_MORE",
                               "toy_u", "toy_u, a"])


class CopyOfTheTree(InScratchFolder):
    def setUp(self):
        super().setUp()
        for folder in "include", "kernel", "lib", "tools", "examples", hold.RECORD:
            shutil.copytree(ROOT / folder, folder)
        self.parts = {part.record.name: part for part in hold.all_parts(ROOT / sys.argv[1], sys.argv[2:])}

    @contextmanager
    def planted(self, file, pattern, replacement):
        before = Path(file).read_text()
        after, count = re.subn(pattern, replacement, before, count=1, flags=re.DOTALL)
        self.assertEqual(count, 1, f"{file} has no {pattern}")
        Path(file).write_text(after)
        yield
        Path(file).write_text(before)

    def said(self, judge, *records):
        return "\n".join(judge([self.parts[record] for record in records]))

    def test_a_table_may_grow_and_must_then_be_recorded(self):
        with self.planted("include/shunt/plugin.h", r"(struct shunt_plugin \{.*?\n)\};",
                          r"\1long planted;};"):
            self.assertEqual(self.said(hold.breaches, "plug-ins.abi", "public.asserts"), "")
            self.assertIn("lacks struct shunt_plugin, planted", self.said(hold.omissions, "public.asserts"))

    def test_changes_are_named(self):
        for record, file, pattern, replacement, words in [
            ("libshunt.abi", "include/shunt/base.h", r"shunt_version\(void", "shunt_version(int",
             "shunt_version"),
            ("plug-ins.abi", "include/shunt/broker.h", r"int \(\*doorbell", "long (*doorbell", "doorbell"),
            ("shared.asserts", "include/shunt/abi/broker.h", "0xBD", "0xBE", "SHUNT_IOC_CREATE was"),
            ("wire-tcp.asserts", "lib/hca/tcp/wire.h", "to_id, from_id", "from_id, to_id", "had to_id"),
            ("names.txt", "tools/topo/main.c", '"svg"', '"picture"', "shunt_topo flag --svg"),
            ("names.txt", "tools/stat/json.c", '"bytes"', '"octets"', "shunt_stat key bytes"),
            ("names.txt", "include/shunt/device.cuh", r"int shunt_kernel_start\(", "void shunt_kernel_start(",
             "inline int shunt_kernel_start"),
            ("names.txt", "lib/util/log.c", '"SHUNT_LOG"', '"SHUNT_TALK"', "setting SHUNT_LOG"),
        ]:
            with self.subTest(words), self.planted(file, pattern, replacement):
                self.assertIn(words, self.said(hold.breaches, record))

    def test_the_record_tells_nothing_of_this_machine(self):
        for record in hold.RECORD.iterdir():
            self.assertIsNone(re.search("path=|line=|='/", record.read_text()), record)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
