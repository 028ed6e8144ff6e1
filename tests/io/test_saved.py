"""Files that a release saved open whole. Never save them anew."""

import dataclasses
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from freeze import KINDS, KINDS_OF_VERSION_3
from helpers import worst_cosine
from saved_batches import WIDE
from typer.testing import CliRunner

import polyad
from polyad.cli import app
from polyad.io.archive.npz import RECORDS
from polyad.models.registry import BY_NAME
from polyad.multiway.registry import TENSOR_MODELS

SAVED = Path(__file__).parents[1] / "saved"
INPUTS = {
    "gaussians": "casts.csv",
    "multiview": "casts.csv",
    "gaussian-hmm": "casts.csv",
    "ica": "sensors.csv",
    "sparse-coding": "sensors.csv",
    "classes": "answers.csv",
    "topics": "lines.txt",
    "lda": "lines.txt",
    "hmm": "lines.txt",
    "decompose": "plate.csv",
}


EXPECTED = json.loads((SAVED / "1" / "expected.json").read_text())


def reopened(path, folder):
    polyad.save(polyad.load(path), folder / "again.npz")
    return polyad.load(folder / "again.npz")


@pytest.mark.parametrize("name", EXPECTED)
def test_files_of_format_version_1_give_what_they_gave(name, tmp_path):
    model, X = reopened(SAVED / "1" / f"{name}.npz", tmp_path), np.array(EXPECTED[name]["data"])
    method = EXPECTED[name]["method"]
    found = getattr(model, method)(X) if method else getattr(model, "cp", model).to_tensor()
    np.testing.assert_allclose(found, EXPECTED[name]["output"], atol=1e-6)
    if name != "CP":
        assert getattr(model, "certificate_" if method else "certificate").verdict == "unique"
    if name.endswith("partial"):
        assert_goes_on(model, X)


@pytest.mark.parametrize("name", KINDS)
def test_files_of_format_version_2_give_what_they_gave(name, tmp_path):
    saved = reopened(SAVED / "2" / f"{name}.npz", tmp_path)
    with np.load(SAVED / "2" / "expected.npz") as expected:
        X = expected[f"{name}/data"]
        np.testing.assert_allclose(KINDS[name].use(saved, X), expected[name], atol=1e-6)
    if name.endswith("partial"):
        assert_goes_on(saved, X)


@pytest.mark.parametrize("name", KINDS_OF_VERSION_3)
def test_files_of_format_version_3_give_what_they_gave(name, tmp_path):
    saved = reopened(SAVED / "3" / f"{name}.npz", tmp_path)
    with np.load(SAVED / "3" / "expected.npz") as expected:
        found = KINDS_OF_VERSION_3[name].use(saved, expected[f"{name}/data"])
        np.testing.assert_allclose(found, expected[name], atol=1e-4)


def assert_goes_on(model, X):
    before = model.n_samples_
    with warnings.catch_warnings(action="ignore"):
        assert model.partial_fit(X).n_samples_ > before


def test_every_estimator_and_tensor_model_has_a_frozen_file():
    assert set(BY_NAME) <= set(KINDS)
    assert {row.result for row in TENSOR_MODELS} <= {
        name.split("-")[0] for name in KINDS_OF_VERSION_3
    }


@pytest.mark.parametrize("command", INPUTS)
def test_a_file_of_each_command_applies_as_it_did(command, tmp_path):
    folder = SAVED / "1" / "commands"
    polyad.save(polyad.load(folder / f"{command}.npz"), tmp_path / "again.npz")
    words = ["apply", tmp_path / "again.npz", folder / INPUTS[command], "-o", tmp_path / "out.csv"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    then = pd.read_csv(folder / f"{command}.out.csv")
    now = pd.read_csv(tmp_path / "out.csv")[then.columns][: len(then)]
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


def test_a_result_keeps_its_axes_and_its_rank_table():
    result = polyad.load(SAVED / "1" / "commands" / "decompose.npz")
    assert [axis.name for axis in result.axes] == ["well", "wavelength", "time"]
    assert result.to_dataframes()["wavelength"].index.tolist() == [250, 255, 260, 265]
    assert result.cp.rank == 2 and 2 in result.rank_table.index


@pytest.mark.parametrize("name", WIDE)
def test_a_wide_partial_fit_goes_on(name):
    _, batch, components = WIDE[name]
    model = polyad.load(SAVED / "1" / "wide" / f"{name}.npz")
    with warnings.catch_warnings(action="ignore", category=polyad.PolyadWarning):
        for seed in (1, 2, 3):
            model.partial_fit(batch(seed))
    truth, found = components(model)
    assert model.n_samples_ == 4 * len(batch(0))
    assert worst_cosine([truth.T], [np.asarray(found).T]) > 0.98


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_declares_every_field_of_its_class(name):
    kind = RECORDS[name].kind()
    fields = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
    assert set(RECORDS[name].fields.values()) == set(fields)
