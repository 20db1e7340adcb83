"""The manual's size, links and source paths."""

import re

import pytest

from manual import GUIDES, PAGES, ROOT, Page, code_spans

each_page = pytest.mark.parametrize("page", PAGES, ids=str)


def links(page):
    """Each link's file and anchor, except those to other sites."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.prose):
        file, _, anchor = target.partition("#")
        yield (page.path.parent / file).resolve() if file else page.path, anchor


def test_the_readme_and_the_guides_are_short():
    assert sum(len(page.text.split()) for page in GUIDES) < 12_000


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.path for page in others} - {file for file, _ in links(readme)} == set()


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in Page(file).anchors)
    ]
    assert broken == []


@each_page
def test_source_paths_exist(page):
    code = "\n".join([*code_spans(page.prose), *(block.code for block in page.blocks)])
    paths = re.findall(r"(?<![\w/.-])(?:src|tests|scripts|bench|packaging|docs|\.ci)/[\w./-]*", code)
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in ("src", "packaging") for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {name for file in files for name in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("name", ["docs/reference/architecture.md", "docs/guides/contributing.md"])
def test_classes_and_functions_exist(name):
    words = {word for file in ROOT.glob("src/**/*.[ch]*") for word in re.findall(r"\w+", file.read_text())}
    spans = " ".join(span for span in code_spans(Page(ROOT / name).prose) if "/" not in span)
    identifiers = set(re.findall(r"\b[A-Z][a-z]+(?:[A-Z][a-z]+)*\b|\w+(?=\(\))|(?<=::)[a-z]\w+", spans))
    assert identifiers
    assert identifiers - words == set()
