"""Finds the code in Markdown pages."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCED = re.compile(r"^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$", re.MULTILINE | re.DOTALL)
INDENTED = re.compile(r"(?<=\n\n)(?:    .*\n)+")
INDENT = "indented"
SHELLS = ("sh", "bash", "shell")
# In a block with no language, which may as well be a formula or a device tree, these start a command.
PROGRAMS = r"(opendpu|python3?|pip|pytest|make|fusesoc|yosys|git|cc|gcc|\./\w+) |[A-Z]+=\S+$"


@dataclass(frozen=True)
class Snippet:
    language: str  # sh, python, toml, or INDENT for a block that may be anything
    text: str


def snippets(page):
    """In the page's order."""
    text = page.read_text(encoding="utf-8")
    blocks = [(each.start(), each["language"], each["text"]) for each in FENCED.finditer(text)]
    prose = FENCED.sub(lambda each: "\n" * len(each[0]), text)
    blocks += [(each.start(), INDENT, each[0]) for each in INDENTED.finditer(prose)]
    found = []
    for _, language, indented in sorted(blocks):
        block = textwrap.dedent(indented)
        if language in ("python", "toml"):
            found.append(Snippet(language, block))
        elif language in SHELLS or re.match(PROGRAMS, block, re.MULTILINE):
            found += _commands(block.splitlines())
        elif language == INDENT:
            found.append(Snippet(INDENT, block))
        elif language in ("", "console"):
            found += _commands(
                line[2:] for line in block.replace("\\\n", "").splitlines() if line[:2] == "$ "
            )
    return found


def _commands(lines):
    command = ""
    for line in lines:
        command += re.sub(r"(^|\s+)#.*", "", line).strip()
        if command.endswith("\\") or command.count("'") % 2:
            command = command.removesuffix("\\").rstrip() + " "
        elif command:
            yield Snippet("sh", command)
            command = ""


def mentions(page):
    """The commands in running text, which are often only a part of one."""
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", page.read_text(encoding="utf-8")))
    return [" ".join(span.split()) for span in spans if re.match(r"(opendpu|python|pip|pytest|make)\s", span)]
