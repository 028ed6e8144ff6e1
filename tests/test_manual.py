"""The shell commands of the README and the tutorials run, on the data that each page describes."""

import doctest
import re
import shutil
from pathlib import Path

import pandas as pd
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


def assert_prints_its_text(page):
    printed = " ".join(output_of_commands(page).split())
    for line in blocks(page, "text").splitlines():
        assert " ".join(line.removesuffix("...").split()) in printed


def test_the_readme_shows_what_its_commands_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    assert_prints_its_text((ROOT / "README.md").read_text(encoding="utf-8"))


def test_the_fluorescence_study_runs_by_shell_commands_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "tutorials" / "fluorescence.md").read_text(encoding="utf-8")
    exec(doctest.script_from_examples(page.split("\n## ")[1]), truth := {})
    assert_prints_its_text(page)
    fitted, again = (
        pd.read_csv(name, index_col=0) for name in ("water/amounts.csv", "amounts.csv")
    )
    assert fitted.corrwith(truth["mg"].add_prefix("amount_")).min() > 0.999
    pd.testing.assert_frame_equal(again.loc[fitted.index, fitted.columns], fitted, rtol=1e-3)
    assert pd.read_csv("water/factor-1-emission-error.csv", index_col=0).max(axis=None) < 0.02
    assert "Landscapes" in Path("water.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["event-log", "sequence", "shifted-peaks", "sources", "survey"])
def test_the_commands_of_a_tutorial_find_components_that_replicate(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
    _, making, reading, *_ = page.split("\n## ")
    exec(doctest.script_from_examples(making + reading), {})
    assert "Replicated: components 0, 1" in output_of_commands(page)
