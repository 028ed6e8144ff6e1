"""The checks of a chain: whether its states hold all the memory, and how long they last."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.latent.checks import FEWEST_ROWS, LEVEL, MATTERS, MOST_COLUMNS, means_and_errors, worst
from polyad.latent.markov.model import Chain
from polyad.runtime.blocks import Rows
from polyad.trust.study import Check

_LAGS = 10


def autocorrelation(model: Chain, data: Any) -> Check:
    """Under the model, the errors of predicting each step from the past are uncorrelated."""
    first, steps = data.boundaries.first(slice(0, data.steps)), data.rows.source
    ahead = np.roll(model.state_probabilities(data, False) @ model.transmat, 1, axis=0)
    ahead[first], means = model.startprob, model.emission.means
    if steps.ndim == 1:
        common = np.argsort(-model.shares @ means)[:MOST_COLUMNS]
        steps, means = (
            np.where(steps[:, None] < 0, np.nan, steps[:, None] == common),
            means[:, common],
        )
    errors = (steps - ahead @ means)[:, :MOST_COLUMNS]
    errors /= np.sqrt(np.nan_to_num(errors**2).mean(axis=0)) + 1e-300
    sequence, found = first.cumsum(), []
    for lag in range(1, min(_LAGS, data.steps - 1) + 1):
        same = sequence[lag:] == sequence[:-lag]
        found.append(means_and_errors(errors[lag:] * errors[:-lag], same * 1.0, 1.0))
    meaning = (
        "The largest autocorrelation of the errors in predicting the next step. If it is large, "
        "the states do not hold all the memory: add states, or use steps that are farther apart."
    )
    return worst("autocorrelation", found, meaning)


def dwell_times(model: Chain, data: Any, rng: np.random.Generator) -> Iterator[Check]:
    """Compare the decoded stays with those of sequences that the model drew, with the same gaps."""
    pairs = zip(decoded_stays(model, data), expected_stays(model, data, rng), strict=True)
    tests = [
        ks_2samp(*pair, method="asymp") for pair in pairs if min(map(len, pair)) >= FEWEST_ROWS / 2
    ]
    if tests:
        clearest = min(tests, key=lambda test: test.pvalue)
        p_value = min(float(clearest.pvalue) * len(tests), 1.0)
        meaning = (
            "The Kolmogorov-Smirnov distance between how long a state lasts and how long the model "
            "makes it last. If it is large, a state has a clock of its own: split it into several."
        )
        passed = p_value >= LEVEL or clearest.statistic < MATTERS["dwell times"]
        yield Check("dwell times", float(clearest.statistic), p_value, bool(passed), meaning)


def decoded_stays(model: Chain, data: Sequences) -> list[HostArray]:
    """Return, for each state, the lengths of its stays in the likeliest path."""
    path = model.decode(data)[1]
    begins = np.flatnonzero(
        data.boundaries.first(slice(0, data.steps)) | (path != np.roll(path, 1))
    )
    lengths = np.diff(begins, append=len(path))
    return [lengths[path[begins] == state] for state in range(model.n_components)]


def expected_stays(model: Chain, data: Sequences, rng: np.random.Generator) -> list[HostArray]:
    """Return the same for sequences that the model draws with the lengths and gaps of `data`.

    These are not geometric, since decoding passes over brief stays and a sequence's end cuts one.
    """
    steps = data.rows.source
    drawn = model.sample(data.steps, rng, data.bounds)[0]
    if steps.ndim == 1:
        drawn = np.where(steps < 0, steps, drawn)
    else:
        drawn = np.where(steps == steps, drawn, np.nan)
    return decoded_stays(model, replace(data, rows=Rows(drawn)))
