# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Finds the names of the structs, fields and constants that C files define."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import normpath

# With up to three more pairs nested inside.
PARENTHESES = r"\((?:[^()]|" * 3 + r"\([^()]*\)" + r")*\)" * 3
# Macros that stand for no value, and the release's own number.
NO_CONSTANT = r"SHUNT_API|\w+_INLINE|SHUNT_VERSION_\w+"


@dataclass
class Declarations:
    # Such as "struct shunt_wc", and its fields.
    types: dict[str, list[str]] = field(default_factory=dict)
    # Each constant, and the tag of its enum, if any.
    constants: dict[str, str] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)


def lines_from(preprocessed: str, files: list[str]) -> Iterator[str]:
    is_wanted = False
    for line in preprocessed.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_wanted = normpath(marker[1]) in files
        elif is_wanted:
            yield line


def body_at(code: str, start: int) -> str:
    depth = 1
    for brace in re.compile("[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return code[start:brace.start()]
    raise ValueError("unbalanced braces")


def fields_in(body: str) -> list[str]:
    # The fields of an anonymous struct or union are those of the one around it.
    body = re.sub(r"\[[^]]*\]|(struct|union)\s*\{|\}", "", body)
    fields = []
    for declaration in body.split(";"):
        plain = re.sub(r"\(\s*\*(?:const\s)?(\w+)\s*\)\s*" + PARENTHESES, r" \1", declaration)
        fields += re.findall(r"(\w+)\s*(?:,|$)", plain.strip())
    return fields


def find(preprocessed: str, files: list[str]) -> Declarations:
    """`preprocessed` is from gcc -E -dD. What other files define is left out."""
    found, code = Declarations(), ""
    for line in lines_from(preprocessed, files):
        macro = re.match(r"#define (\w+) (\S)", line)
        if not line.startswith("#"):
            code += line + "\n"
        elif macro and macro[2] == '"':
            found.texts.append(macro[1])
        elif macro and not re.fullmatch(NO_CONSTANT, macro[1]):
            found.constants[macro[1]] = ""
    code = re.sub(r"__attribute__\s*" + PARENTHESES, "", code)
    for head in re.finditer(r"^(?:typedef )?(struct|union|enum)\s*(\w*)\s*\{", code, re.MULTILINE):
        kind, tag, body = head[1], head[2], body_at(code, head.end())
        if kind == "enum":
            found.constants |= dict.fromkeys(re.findall(r"(?:^|,)\s*(\w+)", body), tag)
        elif tag:
            found.types[f"{kind} {tag}"] = fields_in(body)
        elif head[0].startswith("typedef"):
            found.types[re.findall(r"\w+", code[head.end() + len(body):])[0]] = fields_in(body)
    return found
