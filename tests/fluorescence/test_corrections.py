"""From an instrument's counts to amounts, against the light that was planted."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import ndtr

import polyad
from polyad import CPDecomposition

EM, EX = np.arange(300, 520, 4), np.arange(250, 380, 10)
NAMES = [f"s{number}" for number in range(12)]
RAMAN_HEIGHT, RAMAN_WIDTH = 40.0, 6.0


def peaks(nm, centres, width):
    return np.exp(-0.5 * ((nm[:, None] - centres) / width) ** 2)


def study(gain=1.0):
    """Counts, a blank, absorbances in 1 cm, and the true heights in Raman units."""
    rng = np.random.default_rng(0)
    heights = rng.lognormal(0, 0.5, (12, 2)) * [1, 0.4]
    emission, excitation = peaks(EM, [440, 360], 25), peaks(EX, [320, 270], 20)
    area = RAMAN_HEIGHT * RAMAN_WIDTH * (2 * np.pi) ** 0.5
    centres = 1 / (1 / EX - 3400e-7)
    area *= np.diff(ndtr((np.array([371, 428]) - centres[EX == 350]) / RAMAN_WIDTH))[0]
    blank = RAMAN_HEIGHT * peaks(EM, centres, RAMAN_WIDTH) + 0 * EX
    light = area * np.einsum("sr,ir,jr->sij", heights, emission, excitation) + blank
    nm = np.arange(240, 600)
    absorbance = pd.DataFrame(np.outer(np.exp((240 - nm) / 60), heights.sum(1) / 4), nm, NAMES)
    total = absorbance.loc[EM].T.to_numpy()[:, :, None] + absorbance.loc[EX].T.to_numpy()[:, None]
    counts = xr.DataArray(gain * light / 10 ** (total / 2), {"sample": NAMES, "em": EM, "ex": EX})
    return counts, pd.DataFrame(gain * blank, EM, EX), absorbance, heights


COUNTS, BLANK, ABSORBANCE, HEIGHTS = study()


def fit(counts=COUNTS, absorbance=ABSORBANCE, **options):
    options = {"blank": BLANK, "raman_area": "blank", "random_state": 0} | options
    return CPDecomposition(2, nonnegative=True, absorbance=absorbance, **options).fit(counts)


@pytest.mark.parametrize("scale", [None, "sample", "em"])
def test_amounts_are_the_planted_heights_in_raman_units(scale):
    result = fit(scale=scale).result_
    np.testing.assert_allclose(result.amounts(), HEIGHTS, rtol=1e-3)
    assert result.amounts().index.tolist() == NAMES and "Raman units" in repr(result)
    assert result.relative_error < 1e-6


def test_layouts_and_cells_change_nothing():
    turned = COUNTS.transpose("sample", "ex", "em").sel(em=slice(432, None))
    shuffled = 5 * ABSORBANCE.iloc[::-1, ::-1].rename(columns=str.upper)
    found = fit(turned, shuffled, path_length=5).result_.amounts()
    np.testing.assert_allclose(found["amount_0"], HEIGHTS[:, 0], rtol=1e-3)


def test_a_saved_model_corrects_the_samples_of_another_day(tmp_path):
    polyad.save(fit(COUNTS[:8], scale=0).result_, tmp_path / "model.npz")
    result = polyad.load(tmp_path / "model.npz")
    counts, blank, *_ = study(gain=0.5)  # the lamp has aged
    table = result.project(counts[8:], absorbance=ABSORBANCE, blank=blank)
    np.testing.assert_allclose(table.iloc[:, :2], HEIGHTS[8:], rtol=1e-3)
    assert polyad.validate(result, COUNTS[:8], random_state=0).components["replicates"].all()
    with pytest.raises(ValueError, match="need their `absorbance`"):
        result.project(counts[8:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"absorbance": ABSORBANCE.drop(columns="s3")}, "no absorbance for 's3'"),
        ({"absorbance": ABSORBANCE.loc[:500]}, "does not reach the em 504"),
        ({"blank": BLANK.rename(index=lambda nm: nm + 2)}, "blank is on another grid.*em 300"),
        ({"blank": BLANK.loc[:, :340], "counts": COUNTS.sel(ex=slice(340))}, "no Raman peak"),
        ({"blank": None}, "needs `blank`"),
        ({"absorbance": None, "path_length": 2}, "needs `absorbance`"),
        ({"counts": COUNTS.to_numpy()}, "labelled with wavelengths"),
    ],
)
def test_what_does_not_match_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_a_sample_too_dark_to_correct_is_named():
    with pytest.warns(polyad.PolyadWarning, match="absorbance of 's2' is too high"):
        CPDecomposition(1, absorbance=ABSORBANCE.assign(s2=1.0)).fit(COUNTS)


def test_openfluor_gets_both_spectra_with_their_peaks_at_1(tmp_path):
    polyad.io.write_openfluor(fit(scale="em"), tmp_path / "model.txt", name="a\tb\nEx")
    lines = [line.split("\t") for line in (tmp_path / "model.txt").read_text().splitlines()]
    header = dict(line for line in lines if len(line) == 2)
    assert len(header) == 17 and (header["unit"], header["nSample"]) == ("RU", "12")
    rows = np.array([line[1:] for line in lines if line[0] == "Em"], float)
    np.testing.assert_allclose(rows, np.column_stack([EM, peaks(EM, [440, 360], 25)]), atol=1e-4)
    assert [line[0] for line in lines[23:]] == ["Ex"] * len(EX) + ["Em"] * len(EM)


def test_spectra_are_read_from_a_table_or_from_a_file_for_each_sample(tmp_path):
    table = ABSORBANCE.iloc[:20, :3].rename_axis("Wavelength")
    table.to_csv(tmp_path / "all.csv", sep=";", decimal=",")
    (tmp_path / "each").mkdir()
    for name, spectrum in table.items():
        spectrum[::-1].to_csv(tmp_path / "each" / f"{name}.csv", header=name == "s1")
    for path in "all.csv", "each":
        found = polyad.io.read_spectra(tmp_path / path)
        assert found.columns.tolist() == NAMES[:3] and found.index.tolist() == table.index.tolist()
        np.testing.assert_allclose(found, table)
    assert polyad.io.read_spectra(tmp_path / "each" / "s0.csv").shape == (20, 1)


def _as_cary(table):
    names = ",".join(f"{name}," for name in table)
    lines = [",".join(f"{nm},{value}" for value in row) for nm, row in table.iterrows()]
    return "\n".join([names, "Wavelength (nm),Abs," * table.shape[1], *lines])


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@pytest.mark.parametrize("names", [["lake", "well", "tap"], ["001", "002", "003"]])
@pytest.mark.parametrize(
    "write",
    [
        lambda table: table.to_csv(),
        lambda table: "Absorbance, 1 cm\n\n" + table[::-1].to_csv(sep=";", decimal=","),
        lambda table: table.reset_index().to_csv(),
        lambda table: table.T.rename_axis("sample").to_csv(),
        lambda table: table.assign(remarks="fine").to_csv(),
        _as_cary,
    ],
)
def test_spectra_are_read_in_the_layouts_of_labs(tmp_path, write, names):
    table = ABSORBANCE.iloc[:9, :3].set_axis(names, axis=1).rename_axis("nm")
    (tmp_path / "a.csv").write_text(write(table))
    found = polyad.io.read_spectra(tmp_path / "a.csv").sort_index()
    assert (list(found), list(found.index)) == (names, list(table.index))
    np.testing.assert_allclose(found, table)


def test_a_blank_is_turned_right_where_both_grids_are_alike():
    nm = np.arange(280, 460, 5)
    blank = RAMAN_HEIGHT * peaks(nm, 1 / (1 / nm - 3400e-7), RAMAN_WIDTH)
    light = np.einsum("s,i,j->sij", np.arange(1, 7), *peaks(nm, [420, 320], 20).T) + blank
    counts = xr.DataArray(light, {"sample": range(6), "em": nm, "ex": nm})
    named = xr.DataArray(blank, {"em": nm, "ex": nm})
    for own in named, named.T, named.T.to_pandas(), pd.DataFrame(blank.T, nm, nm):
        assert CPDecomposition(1, blank=own).fit(counts).result_.relative_error < 1e-9
