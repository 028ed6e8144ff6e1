"""From a study to a result, for every tensor model: choose the size, fit, and examine the fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from polyad.multiway.result import TensorResult
from polyad.runtime.arguments import check_count
from polyad.runtime.threads import serial_blas
from polyad.runtime.warnings import warn
from polyad.solvers.base import Run, Status
from polyad.trust.findings import Findings, examine
from polyad.trust.scan import Scan
from polyad.trust.tensor_study import TensorStudy

if TYPE_CHECKING:
    from polyad.trust.choice import Choice

R = TypeVar("R", bound=TensorResult)
S = TypeVar("S", bound=TensorStudy[Any])

_SMALL = 10**6
"""With fewer entries BLAS gains nothing by its threads, and idle they spin against polyad's own."""


class Outcome(NamedTuple, Generic[R]):
    """A result and, if its rank was chosen, the choice."""

    result: R
    choice: "Choice | None"


def check_rank(rank: Any) -> int | None:
    """Return a number of components, or None for "auto"."""
    return None if isinstance(rank, str) and rank == "auto" else check_count(rank, "rank")


def fit_study(
    study: S,
    size: Any,
    run: Run,
    build: Callable[[S, Any, Findings], R],
    *,
    scan: Callable[[S, Run], Scan[Any]] = Scan,
    ranks: Sequence[int] | None = None,
    before_refits: Callable[[R], None] | None = None,
) -> Outcome[R]:
    """Fit a model of some size or, with None, of the best rank, which may be among `ranks`.

    `build` turns a fit and what was found of it into the caller's terms. If the error bars need
    refits, `before_refits` first gets the result without them, so that it can be kept safe.
    """
    choice = None
    if size is None:
        with serial_blas(study.equations < _SMALL):
            choice, study, fits = _choose(study, scan(study, run), ranks, run)
    else:
        study = study.at(size, run)
        fits = [study.fit(size, run)]
    fit, *others = sorted(fits, key=study.cost)

    def result(findings: Findings) -> R:
        built = replace(build(study, fit, findings), stages=tuple(run.stages))
        if choice is None:
            return built
        doubts = () if choice.is_clear and choice.rank else (choice.reason,)
        return replace(built, rank_table=choice.table, warnings=(*doubts, *built.warnings))

    if before_refits and study.has_samples:
        before_refits(result(Findings("the work was stopped before they were found")))
    return Outcome(result(examine(study, fit, others, run)), choice)


def _choose(
    study: S, scan: Scan[Any], ranks: Sequence[int] | None, run: Run
) -> "tuple[Choice, S, list[Any]]":
    """Return the choice, the study at that rank, and its fits. A rank of 0 is fitted as 1."""
    from polyad.trust.choice import choose_rank  # a given rank needs no pandas

    choice = choose_rank(scan, ranks, run)
    rank = choice.rank or scan.ranks[0]
    rough = scan.trials[rank].fit
    run.record("select rank", study.relative(rough.error))
    study = study.at(rank, run)
    fits = [] if choice.is_clear or run.expired else [study.fit(rank, run)]
    if not fits or study.lacking(fits[0], rough) or study.cost(rough) < study.cost(fits[0]):
        fits.append(study.polish(rough, run))
    return choice, study, fits


def limit_warnings(status: Status) -> Iterator[str]:
    """Yield the warning for a fit that a limit stopped, of a model that takes no start."""
    if status == Status.TIME_LIMIT:
        yield "The time limit was reached, and this is the best fit so far. Raise max_time."
    elif status == Status.ITERATION_LIMIT:
        yield "The fit was still improving at the iteration limit. Try a lower rank."


def warned(result: R) -> R:
    """Give a result's warnings from the caller's own line, and pass it on."""
    for message in result.warnings:
        warn(message)
    return result
