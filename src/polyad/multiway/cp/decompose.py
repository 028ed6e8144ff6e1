"""The main call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from polyad.fluorescence.corrections import plan_corrections
from polyad.inputs.given import given
from polyad.multiway.cp.finishing import build_result
from polyad.multiway.cp.known import known_count
from polyad.multiway.cp.options import check_solver, study_of
from polyad.multiway.cp.preprocessing import preprocess
from polyad.multiway.cp.result import Decomposition
from polyad.multiway.cp.study import CPStudy
from polyad.multiway.fitting import Outcome, check_rank, fit_study, warned
from polyad.solvers.base import Fit, Run, Solver
from polyad.trust.runs import running
from polyad.trust.scan import Scan


def decompose(
    tensor: Any,
    rank: int | Literal["auto"],
    *,
    sample_mode: int | str | None = None,
    loss: Literal["gaussian", "poisson", "bernoulli", "huber"] = "gaussian",
    weights: Any = None,
    ridge: float | Literal["auto"] = 0,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    nonnegative: bool | Iterable[int | str] = False,
    constraints: Mapping[Any, str] | None = None,
    known: Mapping[Any, Any] | None = None,
    symmetric: bool | Sequence[Sequence[int | str]] = False,
    init: Any = None,
    fixed_modes: Iterable[int | str] = (),
    bound: float | None = None,
    solver: str | Solver = "auto",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> Decomposition:
    """Fit a sum of `rank` rank-one terms to a tensor. The rank may be larger than the dimensions.

    A mode is given by its number or, if the tensor is labelled, by its name.

    Parameters
    ----------
    tensor : array of shape (n_1, ..., n_N)
        Real or complex, of any Array API library; or masked, xarray, sparse, pyttb, Dask or
        memory-mapped; or a DataFrame; or a `CP`; or one of `polyad.moments`. NaN is missing.
    rank : int or "auto"
        "auto" calls `select_rank`.
    sample_mode : mode
        The mode whose slices are independent samples. Error bars then come from their variation.
    loss : {"gaussian", "poisson", "bernoulli", "huber"}
        Least squares; counts, whose rate the model is; 0 and 1, whose log-odds it is; or least
        squares that gross errors hardly move.
    weights : array that broadcasts to the tensor
        They multiply each entry's loss, so pass inverse variances. 0 is missing. Huber's threshold
        is on the residual times the root of the weight.
    ridge : float or "auto"
        The penalty on the factors' sum of squares, as if the entries were scaled to a mean square
        of 1. "auto" chooses it by held-out entries.
    mask : boolean array of the tensor's shape
        True is observed. The other values never matter.
    absent : {"zero", "missing"}
        What the entries are that a sparse tensor does not list.
    nonnegative : bool or sequence of modes
        Keep all factors, or those of the listed modes, nonnegative.
    constraints : dict from modes to "nonnegative", "unimodal", "simplex", "smooth" or "sparse"
        Each column is nonnegative; and has one peak; or sums to 1. Or it is a spline, or has
        zeros, as far as held-out entries favour that.
    known : dict from modes to arrays of shape (n, m), or DataFrames
        Columns, such as the spectra of standards, that m of the components keep in those modes.
        The others are free. A DataFrame is matched by its index, and interpolated between numbers.
    symmetric : bool or sequence of groups of modes
        Give every mode the same factor, or those within each group, such as `[(0, 1)]`. If every
        mode is in a group of even size, the weights may be negative.
    init : CP
        A model to start from, in place of a search.
    fixed_modes : sequence of modes
        Modes whose columns keep the directions that they have in `init`.
    bound : float
        The greatest length of a vector when a term's weight is spread evenly over the modes, so
        that no weight is above `bound**N`. With it a best fit always exists.
    solver : str or an object of `polyad.solvers`
        "auto", "gauss_newton", "als", "jennrich", "power", "rank1", "subspace" or "net".
    max_time : float
        Seconds after which the best fit so far is returned. The step under way is finished.
    random_state : None, int or numpy.random.Generator
    progress : bool
        Show progress on standard error.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_tensor((10, 10, 10), 17, random_state=0)
    >>> result = polyad.decompose(tensor, 17, random_state=0)
    >>> bool(polyad.match(truth, result.cp).scores.min() > 0.9999)
    True
    """
    result, _ = fit_tensor(
        tensor,
        rank,
        sample_mode=sample_mode,
        loss=loss,
        weights=weights,
        ridge=ridge,
        mask=mask,
        absent=absent,
        nonnegative=nonnegative,
        constraints=constraints,
        known=known,
        symmetric=symmetric,
        init=init,
        fixed_modes=fixed_modes,
        bound=bound,
        solver=solver,
        max_time=max_time,
        random_state=random_state,
        progress=progress,
    )
    return warned(result)


def fit_tensor(
    tensor: Any,
    rank: int | Literal["auto"],
    *,
    mask: Any = None,
    weights: Any = None,
    absent: str = "zero",
    init: Any = None,
    solver: str | Solver = "auto",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
    before_refits: Callable[[Decomposition], None] | None = None,
    center: int | str | None = None,
    scale: int | str | None = None,
    scatter: Any = None,
    blank: Any = None,
    absorbance: Any = None,
    raman_area: Any = None,
    path_length: Any = None,
    ranks: list[int] | None = None,
    **options: Any,
) -> Outcome[Decomposition]:
    """Do `decompose`, without its warnings. `before_refits` and `ranks` are as for `fit_study`.

    The steps from `center` to `path_length` are as for `CPDecomposition`.
    """
    method, size = check_solver(solver), check_rank(rank)
    if size is None and (init is not None or method.name != "auto"):
        raise ValueError("rank='auto' needs solver='auto', and no init")
    with running("decompose" if size else "select rank", random_state, max_time, progress) as run:
        data = given(tensor, mask, weights, absent)
        corrections = plan_corrections(data, blank, absorbance, raman_area, path_length)
        data, steps = preprocess(data, center, scale, scatter, corrections, options)
        study = study_of(data, size or max(ranks or [1]), run, init=init, **options)
        if size and (count := known_count(study.options)) > size:
            raise ValueError(f"known has {count} components, but the rank is only {size}")
        study = replace(study, solver=method, preprocessing=steps)
        return fit_study(
            study, size, run, build_result, scan=_scan, ranks=ranks, before_refits=before_refits
        )


def _scan(study: CPStudy, run: Run) -> Scan[Fit]:
    from polyad.multiway.cp.rank_scan import RankScan  # a given rank needs no SciPy

    return RankScan(study, run)
