import numpy as np
import pytest
from cases import case

import polyad
from polyad import LatentClassModel, select_components
from polyad.datasets import make_classes, make_tensor

X = make_classes(600, 6, 2, spread=2, random_state=0)[0]


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@pytest.mark.parametrize("name", ["gaussians", "ica", "topics"])
def test_the_table_is_that_of_auto(name):
    model, data, _ = case(name)
    table = select_components(model, data[:600], [2, 1])
    assert not hasattr(model, "n_components_")
    own = model.set_params(n_components="auto").fit(data[:600]).selection_
    assert (table.index.tolist(), table.index.name) == ([1, 2], own.index.name)
    assert table.columns.tolist() == own.columns.tolist()
    if "bic" in table:
        assert table.bic[1] == pytest.approx(own.bic[1])


def test_a_decomposition_gives_its_table_of_ranks():
    tensor = make_tensor((8, 7, 6), 2, noise=0.01, random_state=0)[0]
    errors = select_components(
        polyad.CPDecomposition(random_state=0), tensor, [1, 2]
    ).relative_error
    assert errors[2] < 0.011 < 0.1 < errors[1]


def test_the_likelihood_ratio_test_stops_at_the_planted_number():
    table = select_components(LatentClassModel(random_state=0), X, [1, 2, 3], n_bootstrap=19)
    assert np.isnan(table.blrt_p_value[1])
    assert table.blrt_p_value[2] == 1 / 20 < table.blrt_p_value[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 3}, "must list numbers"),
        ({"n_components": []}, "is empty"),
        ({"n_components": [0, 1]}, "from 1 to"),
        ({"n_components": [1, 700]}, "fewer than n_components=700"),
        ({"n_bootstrap": 0}, "n_bootstrap must be"),
        ({"labels": np.zeros(600)}, "fix the number"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        select_components(LatentClassModel(), X, **options)
