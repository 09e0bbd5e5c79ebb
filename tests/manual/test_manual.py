"""Every page's examples run, and what it names exists. A new page needs no change here."""

import os
import re
import subprocess
import sys

import pytest

from tests.manual.pages import PAGES, ROOT, blocks, prose
from tvm_ops import cli
from tvm_ops.codegen import cache


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_of([page for page in PAGES if any(block.language for block in blocks(page))])
def test_the_examples_run(page, tmp_path):
    """The page has a cache of its own for models, which it may clear or limit."""
    (home := tmp_path / "cache").mkdir()
    for name in ("zig", "objects"):
        (cache.folder() / name).mkdir(exist_ok=True)
        (home / name).symlink_to(cache.folder() / name)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TVM_OPS_CACHE": str(home)}
    command = [sys.executable, "-m", "tests.manual.reader", page]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=1200)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of(PAGES)
def test_links_and_paths_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    paths = re.findall(r"[` ]((?:tvm_ops|schedules|targets|tests|benchmarks|examples)/[\w/.]*)[` ]", prose(page))
    assert broken + [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


def options_of(parser):
    """Its options and commands, and theirs."""
    for action in parser._actions:
        yield from action.option_strings
        for name, inner in action.choices.items() if isinstance(action.choices, dict) else ():
            yield from (name, *options_of(inner))


def test_the_manual_has_every_command_and_option():
    text = "\n".join(page.read_text() for page in PAGES)
    words = set(options_of(cli.parser())) - {"-h", "--help", "--version", "--output"}
    assert sorted(word for word in words if not re.search(rf"[` \[]{word}\b", text)) == []


@each_of(PAGES)
def test_commands_in_the_text_exist(page):
    commands = re.findall(r"`tvm-ops ([a-z]+)([^`]*)`", prose(page))
    named = {word for name, rest in commands for word in (name, *re.findall(r"--[\w-]+", rest))}
    assert named <= set(options_of(cli.parser()))
