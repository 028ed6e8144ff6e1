"""The shell commands of the README and the tutorials run, on the data that each page describes."""

import doctest
import re
import shutil
from pathlib import Path

import pytest
from commands import run

ROOT = Path(__file__).parents[1]
OWN_FILES = ("stereo.wav",)
"""Files that a page expects its reader to bring."""


def blocks(text, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def output_of_commands(text):
    commands = re.findall(r"^polyad (.*)", blocks(text, "sh").replace("\\\n", ""), re.MULTILINE)
    assert commands
    return "".join(run(line) for line in commands if not any(name in line for name in OWN_FILES))


def test_the_readme_shows_what_its_commands_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    printed = " ".join(output_of_commands(readme).split())
    for line in blocks(readme, "text").splitlines():
        assert " ".join(line.removesuffix("...").split()) in printed


@pytest.mark.parametrize("name", ["event-log", "sequence", "shifted-peaks", "sources", "survey"])
def test_the_commands_of_a_tutorial_find_components_that_replicate(name, tmp_path, monkeypatch):
    """The commands of the fluorescence tutorial are those of the README."""
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
    _, making, reading, *_ = page.split("\n## ")
    exec(doctest.script_from_examples(making + reading), {})
    assert "Replicated: components 0, 1" in output_of_commands(page)
