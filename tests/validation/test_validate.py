import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from helpers import full, gaussian_factors

import polyad
from polyad import decompose, validate
from polyad.datasets import make_tensor

pytestmark = pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")


def samples(seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    clean = full(np.ones(2), [rng.gamma(2, size=(n, 2)) for n in (50, 10, 8)])
    return clean + noise * rng.standard_normal(clean.shape)


def test_real_components_replicate_and_an_extra_one_does_not():
    tensor = samples()
    report = validate(decompose(tensor, 3, random_state=0), tensor, random_state=0)
    assert report.components.replicates.tolist() == [True, True, False]
    assert report.components.split_half[1] > 0.99 > 0.9 > report.components.split_half[2]
    assert report.components.share.sum() == pytest.approx(1)
    assert str(report).startswith("Replicated: components 0 and 1.")


def test_the_right_model_passes_and_predicts_to_the_level_of_the_noise():
    tensor = samples()
    report = validate(decompose(tensor, 2, random_state=0), tensor, sample_mode=0, random_state=0)
    noise = 0.1 * np.sqrt(tensor.size) / np.linalg.norm(tensor)
    assert noise < report.held_out < 1.1 * noise
    assert report.checks.passed.all() and len(report.checks) == 6
    assert not report.samples.outlier.any() and not report.rivals
    assert report.samples.leverage.sum() == pytest.approx(2)
    assert report.samples.residual.mean() == pytest.approx(0.01, rel=0.1)


def test_pure_noise_has_no_component():
    noise = np.random.default_rng(0).standard_normal((30, 10, 10))
    result = decompose(noise, 1, random_state=0)
    report = validate(result.cp, noise, random_state=0)
    assert not report.components.replicates.any()
    assert report.held_out > 0.99
    assert "pure noise" in result.certificate.why_unstable[0]


@pytest.mark.parametrize(
    ("spoil", "rank", "check"),
    [
        (lambda t, rng: t, 1, "residual structure"),
        (lambda t, rng: t + rng.standard_normal(t.shape).cumsum(1), 2, "residual correlation"),
        (lambda t, rng: t * rng.normal(1, 0.1, t.shape), 2, "even noise"),
        (lambda t, rng: t + 3 * (rng.random(t.shape) < 0.01), 2, "light tails"),
    ],
)
def test_each_way_to_be_wrong_fails_its_check(spoil, rank, check):
    tensor = spoil(samples(), np.random.default_rng(1))
    report = validate(decompose(tensor, rank, random_state=0), tensor, random_state=0)
    assert not report.checks.passed[check]
    assert check in str(report)


def test_outliers_are_named_whether_or_not_they_capture_a_component():
    rng, values = np.random.default_rng(0), samples()
    values[3] += 20 * np.outer(rng.standard_normal(10), rng.standard_normal(8))
    values[11] += rng.normal(0, 0.5, (10, 8))
    values[20] = np.nan
    names = [f"bottle {i}" for i in range(50)]
    tensor = xr.DataArray(values, {"bottle": names}, ("bottle", "x", "y")).transpose(
        "x", "bottle", "y"
    )
    result = decompose(tensor, 3, random_state=0)
    table = validate(result, tensor.T, sample_mode="bottle", random_state=0).samples
    assert table.index[table.outlier].tolist() == ["bottle 3", "bottle 11"]
    assert table.leverage["bottle 3"] > 0.99
    assert np.isnan(table.residual["bottle 20"])


def test_a_fit_is_validated_under_its_own_mask_and_weights():
    tensor, rng = samples(), np.random.default_rng(0)
    mask, deviations = rng.random(tensor.shape) < 0.9, np.geomspace(0.1, 3, 8)
    tensor = np.where(mask, samples(noise=0) + deviations * rng.standard_normal(mask.shape), 1e6)
    result = decompose(tensor, 2, mask=mask, weights=deviations**-2, random_state=0)
    report = validate(result, tensor, random_state=0)
    assert report.components.replicates.all() and report.checks.passed["residual structure"]
    assert report.samples.residual.mean() == pytest.approx(1, rel=0.1)


def test_a_better_optimum_is_offered_as_a_rival():
    factors = [np.linalg.qr(f)[0] for f in gaussian_factors((30, 6, 6), 3)]
    tensor = full([3, 2, 1], factors)
    stuck = polyad.CP(np.array([3.0, 1]), [f[:, ::2] for f in factors])
    report = validate(stuck, tensor, random_state=0)
    assert report.rivals[0].components == (1,)
    assert report.rivals[0].score == pytest.approx(14**-0.5)
    assert report.components.replicates.tolist() == [True, False]
    assert "fits better" in report.notes[-1]


@pytest.mark.parametrize("burst", [1, 3])
def test_counts_are_checked_for_dispersion(burst):
    counts = scipy.sparse.coo_array(burst * np.random.default_rng(0).poisson(samples(noise=0) / 8))
    report = validate(decompose(counts, 2, loss="poisson", random_state=0), counts, random_state=0)
    assert report.checks.statistic["dispersion"] == pytest.approx(burst, rel=0.15)
    assert report.checks.passed["dispersion"] == (burst == 1)
    assert 0 < report.held_out < 1


def test_a_symmetric_tensor_is_split_by_its_entries():
    tensor, _ = make_tensor((12, 12, 12), 2, noise=0.05, symmetric=True, random_state=0)
    report = validate(decompose(tensor, 3, symmetric=True, random_state=0), tensor, random_state=0)
    assert report.components.replicates.tolist() == [True, True, False]


def test_an_estimator_is_validated_like_its_result():
    tensor = samples()
    model = polyad.CPDecomposition(2, random_state=0).fit(tensor)
    one, other = (validate(fitted, tensor, random_state=0) for fitted in (model, model.result_))
    assert one.components.equals(other.components) and one.held_out == other.held_out


def test_other_data_is_refused():
    result = decompose(samples(), 2)
    with pytest.raises(ValueError, match=r"tensor has shape \(49, 10, 8\)"):
        validate(result, samples()[1:])
    with pytest.raises(ValueError, match="measured tensor"):
        validate(result, result.cp)
    with pytest.raises(ValueError, match="lacks"):
        validate(result, samples(), sample_mode="day")


@pytest.mark.parametrize("seed", range(4))
def test_a_term_from_one_contaminated_sample_casts_no_doubt_on_the_others(seed):
    """A half without that sample has a term to spare, which must not split a sound one."""
    rng = np.random.default_rng(seed)
    scores, loadings = rng.gamma(2, size=(30, 3)), rng.random((2, 20, 3)) ** 3
    scores[:, 2] = 3 * (np.arange(30) == 17)
    clean = polyad.CP(np.array([3.0, 1.0, 1.0]), [scores, *loadings]).to_tensor()
    tensor = clean * (1 + 0.03 * rng.standard_normal(clean.shape))
    result = polyad.decompose(tensor, 3, nonnegative=True, sample_mode=0, random_state=seed)
    assert result.cp.factors[0][17, 2] > 0.95
    assert result.certificate.interpretable_components == (0, 1)
    replicates = polyad.validate(result, tensor, random_state=seed).components.replicates
    assert replicates.tolist() == [True, True, False]
