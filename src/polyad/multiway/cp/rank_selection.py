"""Choose the rank, and show the evidence."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from polyad.multiway.cp.finishing import finish
from polyad.multiway.cp.options import Posed, pose, settle_ridge
from polyad.multiway.cp.result import Decomposition
from polyad.runtime.arguments import check_count
from polyad.runtime.progress import reporter
from polyad.runtime.summaries import printable
from polyad.solvers import Auto
from polyad.solvers.base import Fit, Problem, Run, SearchRecord, Solver, solve
from polyad.solvers.search.loop import distinct_fits
from polyad.trust.runs import start_run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class RankSelection:
    """A rank, and the table behind it.

    Attributes
    ----------
    rank : int
        0 if the tensor cannot be told from noise, or no component replicates at any rank.
    is_clear : bool
        False if the data favours no rank clearly; `rank` is then only a suggestion.
    reason : str
    table : DataFrame
        By rank: `relative_error`; `bic`, relative to no terms; `cliff`, the last term's gain over
        that of any later one; `core_consistency` in percent, where no mode is shorter than the
        rank; `agreement`, the worst match of a term between two starts; and `verdict`. To confirm
        a drop, or where there is none, two halves of the samples are fitted apart: `held_out` is
        each one's relative error on the other, and `split_half` the least congruence of a term
        between them. Under another loss an error is the root of the share of the deviance left.
    result : Decomposition
        The fit at that rank, or at rank 1 where it is 0.
    """

    rank: int
    is_clear: bool
    reason: str
    table: "pd.DataFrame"
    result: Decomposition

    def _repr_html_(self) -> str:
        table = self.table.dropna(axis=1, how="all").to_html(
            float_format="{:.4g}".format, na_rep=""
        )
        return f"{table}<p>{html.escape(self.reason)}</p>"

    def __repr__(self) -> str:
        table = self.table.dropna(axis=1, how="all")
        text = table.to_string(float_format="{:.4g}".format, na_rep="-")
        return f"{text}\n{printable(self.reason)}"


def select_rank(
    tensor: Any,
    ranks: Iterable[int] | None = None,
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
    bound: float | None = None,
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> RankSelection:
    """Find the number of components, which may be larger than the dimensions.

    Parameters
    ----------
    tensor, loss, weights, mask, absent, nonnegative, constraints, symmetric, bound
        As for `decompose`.
    ranks : sequence of int, optional
        The ranks to compare. By default they rise until more terms fit only noise.
    sample_mode : mode
        The mode to split in halves. By default it is the first that has ten slices.
    ridge : float or "auto"
        With "auto" the ranks are compared without one, and it is chosen for the final fit.
    max_time, random_state, progress
        As for `decompose`.

    Returns
    -------
    RankSelection

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((10, 10, 10), 13, noise=0.02, random_state=0)
    >>> polyad.select_rank(tensor, random_state=0).rank
    13
    """
    listed = None
    if ranks is not None:
        if not isinstance(ranks, Iterable):
            raise TypeError(f"ranks must list ranks, such as range(1, 9), not {ranks!r}")
        if not (listed := sorted({check_count(rank, "each rank", "") for rank in ranks})):
            raise ValueError("ranks is empty")
    with reporter(progress, "select rank") as report:
        run = start_run(random_state, max_time, report)
        posed = pose(
            tensor,
            max(listed or [1]),
            run,
            sample_mode=sample_mode,
            loss=loss,
            weights=weights,
            ridge=ridge,
            mask=mask,
            absent=absent,
            nonnegative=nonnegative,
            constraints=constraints,
            symmetric=symmetric,
            bound=bound,
        )
        return choose_rank(posed, listed, run, Auto())


def choose_rank(
    posed: Posed,
    ranks: Sequence[int] | None,
    run: Run,
    solver: Solver,
    before_refits: Callable[[Decomposition], None] | None = None,
) -> RankSelection:
    """Scan the ranks, choose one, and fit it in full."""
    # Imported here, since `decompose` needs neither pandas nor SciPy at a given rank.
    from polyad.multiway.cp.rank_choice import decide_rank
    from polyad.multiway.cp.rank_scan import RankScan

    problem = replace(posed.problem, rank=1)
    if problem.tensor.norm is None:
        raise ValueError("choosing a rank needs exact errors; form the moment with implicit=False")
    if problem.tensor.norm == 0:
        raise ValueError("the tensor is all zeros, so it has no components")
    scan = RankScan(problem, run)
    scan.fit_listed(ranks) if ranks else scan.explore()
    rank, is_clear, reason, table = decide_rank(scan, posed, run)
    if run.expired:
        is_clear, reason = False, f"{reason} The time limit cut the comparison short."
    fitted = rank or scan.ranks[0]
    rough = scan.trials[fitted].fit
    run.record("select rank", problem.relative(rough.error))
    posed = settle_ridge(posed._replace(problem=scan.at(fitted)), run)
    fit = solve(solver, replace(posed.problem, init=rough.cp), run)
    if not is_clear and not run.expired:
        fit = _with_rivals(posed.problem, fit, solve(solver, posed.problem, run))
    result = finish(posed, fit, run, before_refits)
    notes = result.warnings if is_clear and rank else (reason, *result.warnings)
    result = replace(result, rank_table=table, warnings=notes)
    return RankSelection(rank, is_clear, reason, table, result)


def _with_rivals(problem: Problem, polished: Fit, searched: Fit) -> Fit:
    """Return the better of two fits, with every other optimum that was seen on the way."""
    record = searched.search or SearchRecord(1, 1, (), False)
    fits = [polished, searched, *record.others]
    fits.sort(key=lambda fit: problem.cost(fit.error, fit.cp))
    best = polished if fits[0] is polished else searched
    others = distinct_fits([best, *(fit for fit in fits if fit is not best)])
    is_doubtful = record.is_doubtful and best is searched
    return best._replace(search=record._replace(others=others, is_doubtful=is_doubtful))
