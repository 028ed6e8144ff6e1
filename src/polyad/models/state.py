"""What an estimator keeps: the declaration of what is saved, and a fit that is all or nothing."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

Fit = TypeVar("Fit", bound=Callable[..., Any])

ABSENT = object()
"""The default of an attribute whose owner, such as scikit-learn, asks whether it exists."""


@dataclass(frozen=True, eq=False)
class Saved:
    """A private attribute that is saved. Public attributes are saved under their own names.

    Attributes
    ----------
    key : str
        Its name in a file, which is part of the format and never changes.
    place : str or None
        The dotted path in the fitted `Model` from which it is set.
    default
        Its value in a file that lacks it, and in a model whose parameters were set by hand.
    """

    key: str
    place: str | None
    default: Any

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None and self.default is ABSENT:
            raise AttributeError(self.key)
        return self if instance is None else self.default


def saved(key: str, place: str | None = None, default: Any = None) -> Any:
    """Declare a `Saved` attribute in the body of a class."""
    return Saved(key, place, default)


@functools.cache
def declared(kind: type) -> dict[str, Saved]:
    """Return the declarations of a class, by attribute."""
    members = {name: value for base in kind.__mro__[::-1] for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if isinstance(value, Saved)}


def saved_state(estimator: Any) -> dict[str, Any]:
    """Return what a file holds of an estimator besides its options, by key."""
    options, keys = estimator.get_params(deep=False), declared(estimator.__class__)
    return {
        keys[name].key if name in keys else name: value
        for name, value in vars(estimator).items()
        if name in keys or not (name.startswith("_") or name in options)
    }


def restored(kind: type, options: dict[str, Any], state: dict[str, Any]) -> Any:
    """Undo `saved_state`."""
    estimator = kind(**options)
    names = {declaration.key: name for name, declaration in declared(kind).items()}
    known = {key: value for key, value in state.items() if key in names or not key.startswith("_")}
    vars(estimator).update({names.get(key, key): value for key, value in known.items()})
    return estimator


def all_or_nothing(fit: Fit) -> Fit:
    """Make a fit that fails, or is interrupted, leave the estimator as it was."""

    @functools.wraps(fit)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)
