"""Choose a number of components by a criterion, from as few fits as will do."""

from abc import ABC, abstractmethod
from typing import Any

FEW = 9
"""Below this, the search goes on after one number that gains nothing. Its fit may have been a poor
optimum, which would not hide the gain of three more components."""


class Criterion(ABC):
    """Scores numbers of components. `scores` has a number for each one tried; higher is better."""

    scores: dict[int, float]

    @abstractmethod
    def add(self, k: int) -> None:
        """Fit and score k components."""

    @abstractmethod
    def row(self, k: int) -> dict[str, Any]:
        """Return the row of a number that was tried, in the table of the choice."""

    def confirm(self, k: int) -> bool:
        """Score k with more care, unless its score is as good as it gets. Say if that was done."""
        return False

    def is_worse(self, k: int, other: int) -> bool:
        """Whether k does clearly worse than another number."""
        return self.scores[k] < self.scores[other]

    def may_hide_better(self, low: int, high: int) -> bool:
        """Whether a number between two that were tried could be the one to choose."""
        return high - low > 1

    @property
    def best(self) -> int:
        """The number with the highest score so far."""
        return max(self.scores, key=self.scores.__getitem__)

    @property
    def choice(self) -> int:
        """The least number so far that does about as well as the best."""
        return min(k for k in self.scores if not self.is_worse(k, self.best))

    def outcome(self) -> tuple[int, list[dict[str, Any]]]:
        """Return the choice and its table."""
        return self.choice, [self.row(k) for k in sorted(self.scores)]


def choose_size(
    criterion: Criterion, most: int, guess: int = 1
) -> tuple[int, list[dict[str, Any]]]:
    """Raise k from a guess by half at a time while that gains, then bisect about the choice.

    At last the choice and its neighbours are confirmed, which may move it.
    """
    for k in sorted({1, guess}):
        criterion.add(k)
    misses = 0
    while k < most and misses < 1 + (k < FEW):
        before, k = criterion.best, _raised(k, most)
        criterion.add(k)
        misses = 0 if criterion.is_worse(before, k) else misses + 1
    if criterion.choice == guess > 2:  # where the model holds, the guess is usually right
        criterion.add(guess - 1)
    while True:
        chosen = criterion.choice
        below = max((k for k in criterion.scores if k < chosen), default=chosen)
        above = min((k for k in criterion.scores if k > chosen), default=chosen)
        gaps = [
            gap for gap in ((below, chosen), (chosen, above)) if criterion.may_hide_better(*gap)
        ]
        if gaps:
            low, high = max(gaps, key=lambda gap: gap[1] - gap[0])
            criterion.add((low + high + (high == chosen)) // 2)
        elif chosen == above < most:  # the number that ended the rise had only a poor fit
            criterion.add(_raised(chosen, most))
        elif not any(criterion.confirm(k) for k in (chosen, below, above)):
            return criterion.outcome()


def _raised(k: int, most: int) -> int:
    return min(k + max(k // 2, 1), most)
