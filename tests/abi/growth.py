# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The ways in which what has been released may grow. docs/compatibility.md tells of them."""

import re


def is_size_tagged(fields: list[str]) -> bool:
    return fields[:1] == ["size"] or fields[:2] == ["abi", "size"]


def is_blob(tag: str) -> bool:
    return bool(re.fullmatch(r"(shunt_loop|shunt_kverbs|edu)_\w+_(in|out|command)", tag))


def is_spare(field: str) -> bool:
    return bool(re.fullmatch(r"(reserved|padding)\d*", field))


def may_rise(constant: str) -> bool:
    """The revisions of blobs, and counts of what can be added to."""
    return bool(re.fullmatch(r"(SHUNT_LOOP|SHUNT_KVERBS|EDU)_REVISION|WIRE_NR_TYPES", constant))
