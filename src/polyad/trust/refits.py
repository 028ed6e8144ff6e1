"""Refit a model to parts of its data, to see how far other samples would move it."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from polyad.solvers.base import Run
from polyad.trust.rivals import Rival, as_rival, nearest
from polyad.trust.runs import each
from polyad.trust.study import F, Part, Study


class Refit(NamedTuple, Generic[F]):
    """The optimum of a part that is nearest to the whole fit, and another that is about as good."""

    warm: F
    rival: Rival[F] | None


def refits(
    study: Study[F], part: Callable[[int], Part[F]], count: int, searched: int, run: Run
) -> list[Refit[F]]:
    """Refit `count` parts, each of which is made by its number only when it is needed.

    A warm start stays in its own basin, so it never meets the optimum that new data might prefer.
    The first `searched` parts are therefore fitted from scratch as well.
    """

    def job(number: int, run: Run) -> Refit[F]:
        own, start = part(number)
        warm = nearest(own, start, own.refit(start, run), run).fit
        cold = own.search(start, run) if number < searched else None
        return Refit(warm, None if cold is None else as_rival(own, warm, cold, run))

    return each(job, range(count), run, "refit", study.is_threaded)
