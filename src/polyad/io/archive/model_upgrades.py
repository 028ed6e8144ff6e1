"""Bring the state of an estimator from an older version of the format to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.data.columns import Columns
from polyad.latent.markov.method import ChainSums
from polyad.latent.mixture.multiview import ViewSums
from polyad.latent.spectral.batches import Framed, SampleSums, Thinned
from polyad.latent.topics import WordSums
from polyad.moments.sums import PackedSums, column_slices

State = dict[str, Any]


def upgraded(estimator: str, state: State, version: int) -> State:
    """Return the state, by key, that the present version would have saved."""
    for start, upgrades in _UPGRADES.items():
        for key, upgrade in upgrades.get(estimator, {}).items() if version <= start else ():
            if state.get(key) is not None:
                state = {name: state[name] for name in state if name != key} | upgrade(state)
    return state


def _sample_sums(state: State) -> State:
    second, framed = state["_sums"]
    framed = replace(framed, sums=(PackedSums.of(framed.sums), None))
    return {"_sums": SampleSums(PackedSums.of(second), framed)}


def _view_sums(state: State) -> State:
    second, third = state["_sums"]
    return {"_sums": ViewSums(PackedSums.of(second), Framed(sums=(second, third, None)))}


def _class_errors(state: State) -> State:
    errors, items = state["_errors"], column_slices([*map(len, state["categories_"])])
    tables = [errors[:, 1:][:, item] for item in items]
    return {"information_errors": {"weights": errors[:, 0], "probabilities": tables}}


def _symbol_sums(state: State) -> State:
    design = state["_lengths"], state["_longest_run"]
    return {"_sums": ChainSums(Thinned(state["_sums"]), state["_tail"], *design)}


def _vector_sums(state: State) -> State:
    """The last steps were standardised, and `_extension` led back from there to all columns."""
    centre, extension = state["_centre"], state["_extension"]
    covariance = extension.T @ extension
    columns = Columns(centre, np.diag(covariance), covariance, state["_kept"])
    sums, tail = Framed(sums=(*state["_sums"], None)), centre + state["_tail"] @ extension
    return {"_sums": ChainSums(sums, tail, state["_lengths"], state["_longest_run"], columns)}


def _word_sums(state: State) -> State:
    return {"_sums": WordSums(*state["_sums"])}


_UPGRADES: dict[int, dict[str, dict[str, Callable[[State], State]]]] = {
    1: {
        "CategoricalHMM": {"_sums": _symbol_sums},
        "GaussianHMM": {"_sums": _vector_sums},
        "LatentClassModel": {
            "_sums": lambda state: {"_sums": Thinned(state["_sums"])},
            "_errors": _class_errors,
        },
        "LatentDirichletAllocation": {"_sums": _word_sums},
        "MultiViewMixture": {"_sums": _view_sums},
        "OvercompleteICA": {"_sums": _sample_sums},
        "SparseCoding": {"_sums": _sample_sums},
        "SphericalGaussianMixture": {"_sums": _sample_sums},
        "TopicModel": {"_sums": _word_sums},
    },
    2: {
        "LatentClassModel": {
            "information_errors": lambda state: {"errors": state["information_errors"]}
        }
    },
}
"""By the version that is left, the estimator, and the key that the upgrade replaces."""
