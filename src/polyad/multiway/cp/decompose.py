"""The main call."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from polyad.multiway.cp.finishing import finish
from polyad.multiway.cp.options import check_solver, pose, settle_ridge
from polyad.multiway.cp.preprocessing import plan_preprocessing
from polyad.multiway.cp.rank_selection import choose_rank
from polyad.multiway.cp.result import Decomposition
from polyad.runtime.arguments import check_count
from polyad.runtime.progress import reporter
from polyad.runtime.warnings import PolyadWarning
from polyad.solvers.base import Solver, solve
from polyad.trust.runs import start_run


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
    constraints : dict from modes to "nonnegative", "unimodal" or "simplex"
        Each column is nonnegative; and has one peak; or sums to 1.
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
    result = fit_tensor(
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
        symmetric=symmetric,
        init=init,
        fixed_modes=fixed_modes,
        bound=bound,
        solver=solver,
        max_time=max_time,
        random_state=random_state,
        progress=progress,
    )
    for message in result.warnings:
        warnings.warn(message, PolyadWarning, stacklevel=2)
    return result


def fit_tensor(
    tensor: Any,
    rank: int | Literal["auto"],
    *,
    init: Any = None,
    solver: str | Solver = "auto",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
    before_refits: Callable[[Decomposition], None] | None = None,
    center: int | str | None = None,
    scale: int | str | None = None,
    scatter: Any = None,
    ranks: list[int] | None = None,
    **options: Any,
) -> Decomposition:
    """Do `decompose`, without its warnings. `before_refits` is as for `finish`.

    `center`, `scale` and `scatter` are as for `CPDecomposition`. "auto" chooses among `ranks`.
    """
    method = check_solver(solver)
    automatic = isinstance(rank, str) and rank == "auto"
    count = max(ranks or [1]) if automatic else check_count(rank, "rank")
    with reporter(progress, "decompose") as report:
        run = start_run(random_state, max_time, report)
        if steps := plan_preprocessing(tensor, center, scale, scatter, options):
            entries = {key: options[key] for key in ("mask", "weights", "absent") if key in options}
            tensor, steps = steps.applied(tensor, **entries)
        posed = pose(tensor, count, run, init=None if automatic else init, **options)
        posed = posed._replace(preprocessing=steps)
        if not automatic:
            posed = settle_ridge(posed, run)
            return finish(posed, solve(method, posed.problem, run), run, before_refits)
        if init is not None or method.name != "auto":
            raise ValueError("rank='auto' needs solver='auto', and no init")
        return choose_rank(posed, ranks, run, method, before_refits).result
