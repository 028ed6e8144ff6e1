import numpy as np
import pytest
from helpers import full, gaussian_factors, unit

import polyad
from polyad import PolyadWarning, decompose, select_rank
from polyad.datasets import make_tensor
from polyad.inputs.given import given as unlabelled
from polyad.multiway.cp.options import study_of
from polyad.multiway.cp.rank_scan import RankScan
from polyad.solvers.base import Fit, Status
from polyad.trust.runs import start_run
from polyad.trust.scan import Trial


@pytest.mark.parametrize(
    ("shape", "rank", "kind"),
    [
        *(((10, 10, 10), rank, {"noise": 0.02}) for rank in (1, 4, 10, 15)),
        ((20, 20, 20), 29, {"noise": 0.02}),
        ((6, 7, 8), 4, {}),
        ((15, 15, 15), 5, {"noise": 0.001, "spread": 100}),
        ((15, 15, 15), 4, {"noise": 0.02, "missing": 0.5}),
        ((6, 6, 6, 6), 9, {"noise": 0.02}),
        ((12, 12, 12), 6, {"noise": 0.02, "symmetric": True}),
        ((12, 12, 12), 4, {"noise": 0.02, "nonnegative": True}),
    ],
)
def test_the_planted_rank_is_found(shape, rank, kind):
    tensor, _ = make_tensor(shape, rank, random_state=0, **kind)
    options = {name: kind[name] for name in ("symmetric", "nonnegative") if name in kind}
    choice = select_rank(tensor, random_state=0, **options)
    assert (choice.rank, choice.is_clear, choice.result.cp.rank) == (rank, True, rank)
    assert choice.result.relative_error < max(kind.get("noise", 0), 1e-12)


def test_many_like_terms_in_a_small_noisy_tensor_are_not_taken_for_noise():
    tensor, _ = make_tensor((15, 10, 4), 8, noise=0.4, random_state=19)
    choice = select_rank(tensor, random_state=0)
    assert choice.rank == 8 and choice.table.bic.min() > 0


def test_listed_ranks_make_the_table():
    tensor, _ = make_tensor((10, 10, 10), 3, noise=0.02, random_state=0)
    choice = select_rank(tensor, [5, 2, 3, 4], random_state=0)
    assert (choice.rank, choice.table.index.tolist()) == (3, [2, 3, 4, 5])
    row = choice.table.loc[3]
    assert row.core_consistency > 99 and row.agreement > 0.999 and row.verdict == "unique"


def test_noise_is_said_to_have_no_structure():
    noise = np.random.default_rng(0).standard_normal((12, 12, 12))
    choice = select_rank(noise, random_state=0)
    assert choice.rank == 0
    assert "no structure" in str(choice)
    with pytest.warns(PolyadWarning, match="no structure"):
        assert decompose(noise, "auto", random_state=0).rank_table is not None


def test_weights_that_fade_into_the_noise_give_no_clear_rank():
    tensor, _ = make_tensor((25, 25, 25), 24, noise=0.1, spread=300, random_state=0)
    choice = select_rank(tensor, random_state=0)
    assert not choice.is_clear
    assert "no clear rank" in choice.reason


def test_ranks_that_all_lie_above_the_truth_give_no_clear_choice():
    tensor = polyad.datasets.make_tensor((20, 6, 6), 2, noise=0.01, random_state=0)[0]
    above, around = (polyad.select_rank(tensor, range(low, 6), random_state=0) for low in (3, 2))
    assert not above.is_clear
    assert (around.rank, around.is_clear) == (2, True)


def test_without_a_sharp_drop_the_rank_is_the_one_that_replicates():
    rng = np.random.default_rng(0)
    tensor = full([3, 2.4, 1.8], gaussian_factors((40, 10, 9), 3))
    for sample in tensor:  # each has a quirk of its own, which a further term can fit
        quirk = [unit(rng.standard_normal((n, 1))) for n in sample.shape]
        sample += full([0.07 * rng.exponential()], quirk) + rng.normal(0, 1e-3, sample.shape)
    tensor += full([0.7], gaussian_factors((40, 10, 9), 1, seed=1))
    choice = select_rank(tensor, range(1, 8), sample_mode=0, random_state=0)
    assert (choice.rank, choice.is_clear, choice.table.bic.idxmin()) == (4, False, 7)
    assert choice.table.split_half[4] > 0.95 > choice.table.split_half[5]
    assert choice.table.held_out[4] < choice.table.held_out[3]
    assert choice.result.certificate.error_model == "samples"


@pytest.mark.parametrize("loss", ["poisson", "bernoulli", "huber"])
def test_the_rank_is_found_under_every_loss(loss):
    rng, shape = np.random.default_rng(0), (20, 18, 16)
    signal = full([150.0, 120, 100], gaussian_factors(shape, 3))
    tensor = {
        "poisson": rng.poisson(full([1500.0] * 3, [rng.dirichlet([0.3] * n, 3).T for n in shape])),
        "bernoulli": rng.logistic(size=shape) < signal,
        "huber": signal + rng.standard_normal(shape) * np.where(rng.random(shape) < 0.03, 50, 0.3),
    }[loss]
    assert select_rank(tensor, range(2, 6), loss=loss, random_state=0).rank == 3


@pytest.mark.parametrize("planted", [0, 2])
@pytest.mark.parametrize("how", ["interpolated", "repeated"])
def test_entries_that_follow_from_others_are_counted_once(how, planted):
    rng = np.random.default_rng(1)
    tensor = rng.normal(0, 0.01, (12, 4, 4))
    tensor += planted and full([1.0, 0.8], gaussian_factors(tensor.shape, 2))
    places = np.linspace(0, 3, 16)
    finer = np.apply_along_axis(lambda y: np.interp(places, range(4), y), 2, tensor)
    tensor = finer.round(6) if how == "interpolated" else tensor.repeat(4, axis=2)
    choice = select_rank(tensor, random_state=0)
    assert choice.rank == planted
    assert "12 x 4 x 4" in choice.reason


def test_the_lowest_rank_offered_is_not_credited_with_the_terms_below_it():
    weights = [100, 2, 1.4, 1, 0.7]
    tensor = full(weights, gaussian_factors((20, 9, 8), 5))
    tensor += np.random.default_rng(0).normal(0, 1e-4, tensor.shape)
    choice = select_rank(tensor, [2, 3, 4], random_state=0)
    assert (choice.rank, choice.is_clear, choice.table.index.tolist()) == (4, False, [2, 3, 4])
    assert choice.table.cliff[2] < 5


@pytest.mark.parametrize("sample_mode", [None, 0])
def test_the_terms_that_fit_a_shifting_peak_give_no_clear_rank(sample_mode):
    rng = np.random.default_rng(0)
    peaks = np.exp(-0.5 * (np.linspace(-4, 4, 16) - rng.normal(0, 0.1, (14, 1))) ** 2)
    tensor = (rng.uniform(2, 4, (14, 1)) * peaks)[:, :, None] * rng.uniform(0.2, 1, 5)
    tensor += rng.normal(0, 0.02, tensor.shape)
    choice = select_rank(tensor, [1, 2, 3], sample_mode=sample_mode, random_state=0)
    assert not choice.is_clear
    assert "agree at 1" in choice.reason


def two_peaks(apart, waver, seed):
    """Forty samples of two Gaussian peaks, whose centres waver in both modes."""
    rng, grid = np.random.default_rng(seed), np.linspace(-4, 4, 16)[:, None]
    centres = rng.normal([0, apart], waver, (2, 40, 1, 2))
    rows, columns = np.exp(-0.5 * (grid - centres) ** 2)
    tensor = np.einsum("sr,sir,sjr->sij", rng.lognormal(0, 0.5, (40, 2)), rows, columns)
    return tensor + rng.normal(0, 5e-4, tensor.shape)


@pytest.mark.parametrize("waver", [0.005, 0.02, 0.05])
def test_peaks_that_waver_are_not_split_into_twins(waver):
    choice = select_rank(two_peaks(2, waver, 0), sample_mode=0, nonnegative=True, random_state=0)
    assert choice.rank == 2


def test_true_twins_are_told_apart_by_their_drop():
    choice = select_rank(two_peaks(0.25, 0, 0), sample_mode=0, nonnegative=True, random_state=0)
    assert (choice.rank, choice.is_clear) == (2, True)


def test_a_term_that_is_vast_in_the_gaps_does_not_hide_the_directions_of_the_others():
    factors = [np.abs(factor) for factor in gaussian_factors((12, 8, 7), 5)]
    factors[1][:, 0], factors[2][:, 0] = np.eye(8)[0] + 1e-7, np.eye(7)[0] + 1e-7
    truth = polyad.CP(np.array([1e7, 1, 1, 1, 1]), factors)
    tensor = truth.to_tensor()
    tensor[:, 0, 0] = np.nan
    run = start_run(0, None, None)
    scan = RankScan(study_of(unlabelled(tensor), 1, run), run)
    scan.trials[5] = Trial(Fit(truth, 1e-3, Status.DEGENERATE), 1.0)
    assert scan.core_shape(5) == [5, 5, 5]


def test_a_drop_that_the_halves_do_not_confirm_is_not_clear():
    factors = gaussian_factors((12, 8, 7), 2)
    factors[0][1:, 1] = 0  # the second term is one sample's own
    tensor = full([1.0, 1.0], factors) + np.random.default_rng(0).normal(0, 1e-3, (12, 8, 7))
    choice = select_rank(tensor, [1, 2, 3], sample_mode=0, random_state=0)
    assert not choice.is_clear
    assert choice.table.split_half[2] < 0.95
