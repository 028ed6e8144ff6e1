"""A program written against a release keeps working: nothing in public_api.json may go away."""

import dataclasses
import enum
import inspect
import json
from pathlib import Path

import pytest
import typer.main
from cases import CASES, case

import polyad
from polyad.algebra.matching import Match
from polyad.certificates.bounds import DistanceBound
from polyad.certificates.error_bars import ErrorBars
from polyad.certificates.generic import Identifiability
from polyad.certificates.kruskal import KruskalRank
from polyad.certificates.robust import RobustUniqueness
from polyad.cli import app
from polyad.inputs.ragged import LabelledSlices
from polyad.multiway.block_terms.model import BlockTerms
from polyad.multiway.block_terms.result import BlockTermDecomposition
from polyad.multiway.coupled.result import CoupledDecomposition
from polyad.multiway.cp.rank_selection import RankSelection
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.parafac2.result import Parafac2Decomposition
from polyad.multiway.tucker.model import Tucker
from polyad.multiway.tucker.result import TuckerDecomposition
from polyad.solvers.base import Stage
from polyad.tensors.labelled import Axis, LabelledTensor

PINNED = json.loads(Path(__file__).with_name("public_api.json").read_text())
MODULES = [polyad, polyad.datasets, polyad.io, polyad.moments, polyad.plots, polyad.solvers]
EXPORTED = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
RETURNED = {
    kind.__name__: kind
    for kind in (
        Axis,
        BlockTermDecomposition,
        BlockTerms,
        CoupledDecomposition,
        DistanceBound,
        ErrorBars,
        Identifiability,
        KruskalRank,
        LabelledSlices,
        LabelledTensor,
        Match,
        Parafac2,
        Parafac2Decomposition,
        RankSelection,
        RobustUniqueness,
        Stage,
        Tucker,
        TuckerDecomposition,
    )
}
"""Types that users get back but never name. Their fields are public all the same."""


def arguments(function):
    """Positional arguments are pinned with their places, and all with whether they are optional."""
    return [
        (f"{place}:" if p.kind == p.POSITIONAL_OR_KEYWORD else "")
        + p.name
        + "?" * (p.default is not p.empty)
        for place, p in enumerate(inspect.signature(function).parameters.values())
        if not p.name.startswith("_")
    ]


def fields(kind):
    names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
    return [name for name in names if not name.startswith("_")]


def surface():
    found = {}
    for name, value in (EXPORTED | RETURNED).items():
        kind = value if inspect.isclass(value) else object
        if name in RETURNED or kind in (polyad.Certificate, polyad.Decomposition):
            found[name] = fields(kind)
        elif inspect.ismodule(value) or issubclass(
            kind, enum.Enum | Warning | polyad.moments.Moment
        ):
            found[name] = []
        else:
            found[name] = arguments(value)
        for member, part in inspect.getmembers(kind):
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
    assert ">>>" in inspect.getdoc(EXPORTED[name])


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_fit_sets_the_attributes_that_a_saved_model_has_and_the_docstring_names(name):
    model, X, _ = case(name)
    kind = type(model)
    saved = polyad.load(min(Path(__file__).with_name("saved").glob(f"*/{kind.__name__}.npz")))
    public = {attribute for attribute in vars(saved) if attribute.endswith("_")}
    assert public <= set(vars(model.fit(X[:1000])))
    assert [attribute for attribute in public if attribute not in kind.__doc__] == []
