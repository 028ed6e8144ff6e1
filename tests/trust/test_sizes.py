import numpy as np
import pytest
from helpers import quick, seeds
from hypothesis import given

import polyad
from polyad.latent.resampling import Bootstrap
from polyad.trust.sizes import Criterion, choose_size


class Peaked(Criterion):
    """Scores that peak at one number, of which a first look sees some too low."""

    def __init__(self, peak, shortfalls):
        self.peak, self.shortfalls, self.scores, self.confirmed = peak, shortfalls, {}, set()

    def add(self, k):
        self.scores[k] = -abs(k - self.peak) - self.shortfalls.get(k, 0)

    def confirm(self, k):
        is_new, self.scores[k] = k not in self.confirmed, -abs(k - self.peak)
        self.confirmed.add(k)
        return is_new

    def row(self, k):
        return {"n_components": k}


@quick(60)
@given(seeds)
def test_poor_first_looks_do_not_move_the_choice(seed):
    rng = np.random.default_rng(seed)
    peak = int(rng.integers(1, 40))
    poor = rng.choice(np.arange(1, 60), 20, replace=False).tolist()
    criterion = Peaked(peak, {k: rng.uniform(0, 8) for k in poor})
    assert choose_size(criterion, 60)[0] == peak
    assert {max(peak - 1, 1), peak, peak + 1} <= criterion.confirmed


@pytest.mark.parametrize("peak", [2, 5, 17])
def test_only_the_choice_and_its_neighbours_are_confirmed(peak):
    choose_size(criterion := Peaked(peak, {}), 60)
    assert criterion.confirmed == {peak - 1, peak, peak + 1}


@pytest.mark.parametrize(("size", "searches"), [("auto", 0), (2, 1)])
def test_the_bars_reuse_the_comparison_with_one_component_fewer(monkeypatch, size, searches):
    calls, compare = [], Bootstrap._with_one_fewer
    monkeypatch.setattr(Bootstrap, "_with_one_fewer", lambda self: calls.append(1) or compare(self))
    X = np.random.default_rng(0).standard_normal((300, 2)) + np.repeat([[0, 0], [3.5, 0]], 150, 0)
    model = polyad.GaussianMixture(size, random_state=0).fit(X)
    assert model.certificate_.interpretable_components == (0, 1)
    assert len(calls) == searches
