#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Checks the manual against the product. Usage: pages.py BUILD_FOLDER"""

import re
import subprocess
import sys
from pathlib import Path

DOCS = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT).stdout


def missing_man_pages(build):
    symbols = output_of("nm", "--dynamic", "--defined-only", build / "lib/libshunt.so",
                        build / "lib/libshunt-ports1.so")
    wanted = [f"man3/{name}.3" for name in re.findall(r" [TW] (\w+)", symbols)]
    wanted += [f"man1/{tool.name}.1" for tool in (build / "bin").iterdir()]
    assert len(wanted) > 100
    return [f"there is no man page {page}" for page in wanted if not (build / "man" / page).exists()]


def badly_set_man_pages(build):
    pages = [page for page in build.glob("man/*/*") if not page.read_text().startswith(".so")]
    return output_of("groff", "-man", "-Tutf8", "-ww", "-z", *pages).splitlines()


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose, re.MULTILINE)}


def broken_links():
    for page in DOCS:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield f"{page} links to {name}#{anchor}, which is not there"
    yield from (f"the README does not list {page}" for page in DOCS[1:]
                if f"({page})" not in DOCS[0].read_text())


def library_texts():
    """The sources, with neighbouring string literals joined."""
    code = "".join(path.read_text() for path in Path("lib").rglob("*.[ch]"))
    return re.sub(r'"\s*"', "", code.replace("DEVICE_PATH", '"/dev/shunt"'))


def outdated_messages():
    texts, page = library_texts(), Path("docs/troubleshooting.md")
    quoted = re.findall(r"^\| `([^`]+)` \|", page.read_text(), re.MULTILINE)
    assert quoted
    return [f"{page} quotes '{message}', which Shunt does not say" for message in quoted
            if not all(piece.strip() in texts for piece in message.split("..."))]


def unlisted_settings():
    page = Path("docs/settings.md")
    names = set(re.findall(r'(?:setting_\w+|getenv)\([^;]*?"(SHUNT_\w+)"', library_texts()))
    assert len(names) > 10
    return [f"{page} lacks {name}" for name in sorted(names) if f"`{name}`" not in page.read_text()]


def main():
    build = Path(sys.argv[1])
    faults = [*missing_man_pages(build), *badly_set_man_pages(build), *broken_links(),
              *outdated_messages(), *unlisted_settings()]
    if faults:
        sys.exit("\n".join(faults))
    print("Each call and tool has a man page; the docs' links, messages and settings are current.")


if __name__ == "__main__":
    main()
