"""Run both sides of every row of docs/migrating.md, and what its remarks claim."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import pyttb
import tensorly.cp_tensor
import tensorly.decomposition
from hmmlearn import hmm
from scipy.optimize import linear_sum_assignment
from sklearn import decomposition, mixture

import polyad
from polyad import datasets

PAGE = (Path(__file__).parents[1] / "docs" / "migrating.md").read_text(encoding="utf-8")
ROWS = [
    pytest.param(section.partition("\n")[0], there, here, id=here)
    for section in PAGE.split("\n## ")[1:]
    for there, here in re.findall(r"(?m)^\| `(.*?)` \| `(.*?)` \|", section)
]


def tensor_names():
    rng = np.random.default_rng(0)
    cp = polyad.CP(np.array([900.0, 600]), [rng.dirichlet([1] * n, 2).T for n in (5, 6, 7)])
    X = cp.to_tensor()
    own = {"X": X, "rank": 2, "cp": cp, "observed": rng.random(X.shape) < 0.9}
    own |= {"start": tensorly.cp_tensor.CPTensor(cp).cp_copy(), "matrix": rng.random((3, 5))}
    own |= {"tensor": pyttb.tensor(X), "counts": pyttb.tensor(X.round()), "ktensor": cp.to_pyttb()}
    own |= {"slices": list(X), "ranks": [2, 2, 2]}
    return vars(tensorly.cp_tensor) | vars(tensorly.decomposition) | vars(pyttb) | own


def sample_names():
    return vars(decomposition) | {
        "mixture": mixture,
        "decomposition": decomposition,
        "k": 2,
        "points": datasets.make_gaussians(300, 3, 2, random_state=0)[0],
        "signals": datasets.make_sparse_codes(300, 3, 2, active=0.6, noise=0.01, random_state=0)[0],
        "documents": datasets.make_topics(150, 12, 2, concentration=0.5, random_state=0)[0],
    }


@functools.cache
def sequence_names():
    steps, lengths = datasets.make_gaussian_hmm(400, 2, 2, random_state=0)[0], [150, 250]
    model = polyad.GaussianHMM(2, random_state=0).fit(steps, lengths=lengths)
    peer = hmm.GaussianHMM(2, init_params="", params="").fit(steps)
    for name in ("startprob_", "transmat_", "means_"):
        setattr(peer, name, getattr(model, name))
    peer.covars_ = np.einsum("kii->ki", model.covars_)
    codes = np.repeat([0, 2] * 10, 20) + np.random.default_rng(0).integers(2, size=400)
    counts = np.random.default_rng(0).poisson(np.where(codes[:, None] < 2, [1, 9], [8, 2]))
    return {"hmm": hmm, "k": 2} | locals()


@functools.cache
def survey_names():
    data = datasets.make_classes(300, 5, 2, random_state=0)[0]
    return {"data": data, "k": 2, "lc": polyad.LatentClassModel(2, random_state=0).fit(data)}


NAMES = {
    "TensorLy": tensor_names,
    "pyttb": tensor_names,
    "scikit-learn": sample_names,
    "hmmlearn": sequence_names,
    "poLCA": survey_names,
}


def seeded(value):
    takes_seed = getattr(value, "__name__", "").startswith("decompose") or hasattr(value, "fit")
    return functools.partial(value, random_state=0) if takes_seed else value


def as_array(value):
    if isinstance(value, pyttb.ktensor | pyttb.ttensor):
        return value.full().data
    return value.to_tensor() if hasattr(value, "to_tensor") else np.hstack([*map(np.ravel, value)])


def assert_same_directions(rows, others):
    """Fits that start apart agree up to the order, the signs and the lengths of the components."""
    rows, others = (m / np.linalg.norm(m, axis=1, keepdims=True) for m in (rows, others))
    cosines = np.abs(rows @ others.T)
    assert cosines[linear_sum_assignment(cosines, maximize=True)].min() > 0.98


def test_no_row_is_passed_over():
    assert len(ROWS) == PAGE.count("\n| ") - PAGE.count("\n| There")


@pytest.mark.parametrize(("library", "there", "here"), ROWS)
def test_both_sides_of_a_row_agree(library, there, here):
    names = NAMES[library]()
    ours = eval(here, names | {name: seeded(getattr(polyad, name)) for name in polyad.__all__})
    if library == "poLCA":  # which is written in R
        assert ours is not None
        return
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002  # the peers draw from it
    with warnings.catch_warnings(action="ignore"):
        theirs = eval(there, names)
    np.random.set_state(state)  # noqa: NPY002
    if ".fit(" in here:
        assert_same_directions(*(m.T if "mixing_" in here else m for m in (ours, theirs)))
    elif np.isscalar(ours):
        assert ours == pytest.approx(theirs, abs=1e-3)
    else:
        size = np.abs(as_array(ours)).max()
        np.testing.assert_allclose(as_array(ours), as_array(theirs), atol=0.01 * size)


def test_what_takes_a_ktensor(tmp_path):
    X, truth = datasets.make_tensor((5, 6, 7), 2, noise=0.01, random_state=0)
    ktensor = truth.to_pyttb()
    assert polyad.certify(ktensor, X).verdict == "unique"
    assert polyad.validate(ktensor, X, random_state=0).components.replicates.all()
    cp = polyad.CP(ktensor.weights, ktensor.factor_matrices)
    polyad.save(cp, tmp_path / "m.npz")
    np.testing.assert_allclose(polyad.load(tmp_path / "m.npz").to_tensor(), ktensor.full().data)


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_hmmlearn_finds_the_same_states_beside_columns_that_were_set_aside(kind):
    steps = sequence_names()["steps"]
    steps = np.c_[steps, np.full(len(steps), 7.0), steps.sum(axis=1)]
    with pytest.warns(polyad.PolyadWarning, match="set aside"):
        model = polyad.GaussianHMM(2, covariance_type=kind, random_state=0).fit(steps)
    np.testing.assert_allclose(
        model.to_hmmlearn().predict_proba(steps), model.predict_proba(steps), atol=1e-8
    )


def test_the_other_methods_are_those_of_hmmlearn():
    model, steps = sequence_names()["model"], sequence_names()["steps"]
    peer = model.to_hmmlearn()
    for name in ("predict", "aic", "bic"):
        np.testing.assert_allclose(getattr(model, name)(steps), getattr(peer, name)(steps))
    assert model.decode(steps)[0] == pytest.approx(peer.decode(steps)[0])
