"""A program written against a release keeps working: nothing in public_api.json may go away."""

import enum
import inspect
import json
from pathlib import Path

import pytest
import typer.main

import polyad
from polyad.cli import app

PINNED = json.loads(Path(__file__).with_name("public_api.json").read_text())
MODULES = [polyad, polyad.datasets, polyad.io, polyad.moments, polyad.plots, polyad.solvers]
EXPORTED = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}


def arguments(function):
    """Positional arguments are pinned with their places, and all with whether they are optional."""
    return [
        (f"{place}:" if p.kind == p.POSITIONAL_OR_KEYWORD else "")
        + p.name
        + "?" * (p.default is not p.empty)
        for place, p in enumerate(inspect.signature(function).parameters.values())
        if not p.name.startswith("_")
    ]


def surface():
    found = {}
    for name, value in EXPORTED.items():
        plain = inspect.ismodule(value) or (
            inspect.isclass(value) and issubclass(value, enum.Enum | Warning)
        )
        found[name] = [] if plain else arguments(value)
        for member, part in inspect.getmembers(value) if inspect.isclass(value) else ():
            own = str(getattr(getattr(part, "fget", part), "__module__", "")).startswith("polyad")
            if own and not member.startswith("_"):
                found[f"{name}.{member}"] = arguments(part) if inspect.isfunction(part) else []
    for name, command in typer.main.get_command(app).commands.items():
        found[f"polyad {name}"] = [
            flag for p in command.params for flag in (*p.opts, *p.secondary_opts)
        ]
    return found


def test_nothing_public_goes_away_and_all_of_it_is_pinned():
    assert surface() == PINNED


@pytest.mark.parametrize(
    "name", [n for n, value in EXPORTED.items() if not inspect.ismodule(value)]
)
def test_every_name_has_an_example(name):
    text = inspect.getdoc(EXPORTED[name])
    assert ">>>" in text or "for an example" in text
