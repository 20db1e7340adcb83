"""Reads the manual's Markdown."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

FENCED = re.compile(r"^( *)```(\w*) ?(.*)\n((?s:.*?))^\1```\n", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    """Fenced code. The note is what follows the language on the opening fence."""

    language: str
    note: str
    code: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self) -> str:
        return str(self.path.relative_to(ROOT))

    @property
    def text(self) -> str:
        return self.path.read_text()

    @property
    def prose(self) -> str:
        return FENCED.sub("", self.text)

    @property
    def blocks(self) -> list[Block]:
        return [
            Block(language, note, textwrap.dedent(code))
            for _, language, note, code in FENCED.findall(self.text)
        ]

    @property
    def anchors(self) -> set[str]:
        """Of the headings, as GitHub makes them."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def section(self, heading: str) -> str:
        """What stands under a heading of the second level."""
        (body,) = re.findall(
            rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", self.prose, re.MULTILINE | re.DOTALL
        )
        return str(body)


def reference(name: str) -> Page:
    return Page(ROOT / "docs" / "reference" / f"{name}.md")


def code_spans(text: str) -> list[str]:
    return re.findall(r"`([^`]+)`", text)


def table_rows(text: str) -> list[dict[str, str]]:
    """The rows of all tables, by the headings of their columns."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
        )
        rows += [dict(zip(headings, cells, strict=True)) for cells in body]
    return rows


def column(text: str, heading: str) -> set[str]:
    """The code spans in the columns with that heading."""
    return {span for row in table_rows(text) for span in code_spans(row.get(heading, ""))}


GUIDES = [Page(ROOT / "README.md"), *map(Page, sorted(ROOT.glob("docs/guides/*.md")))]
PAGES = [Page(ROOT / "README.md"), Page(ROOT / "CHANGELOG.md"), *map(Page, sorted(ROOT.glob("docs/**/*.md")))]
