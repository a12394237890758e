"""The documentation's examples run, and its links lead somewhere."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[!._]*/README.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(path):
    return path.read_text(encoding="utf-8")


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page)], ids=name_of)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = text_of(page), {"__name__": "__main__"}
    blocks = [block for block in FENCED.finditer(text) if block[1] == "python"]
    assert len(blocks) == text.count("```python"), "A block is indented, or is never closed."
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(2))  # So that a traceback shows the page's line.
        exec(compile(lines_above + block[2], page, "exec"), namespace)


@pytest.mark.parametrize(
    "source", [path for path in sorted(ROOT.glob("tfctr/**/*.py")) if ">>> " in text_of(path)], ids=name_of
)
def test_docstring_examples_give_what_they_show(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = name_of(source).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    results = doctest.testmod(importlib.import_module(name), verbose=False)
    assert results.attempted
    assert not results.failed


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text_of(page)))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.suffix == ".md":
            assert anchor in anchors_of(target), f"{path}#{anchor}"
