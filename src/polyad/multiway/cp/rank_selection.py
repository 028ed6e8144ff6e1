"""Choose the rank, and show the evidence."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from polyad.multiway.cp.decompose import fit_tensor
from polyad.multiway.cp.result import Decomposition
from polyad.runtime.arguments import check_count
from polyad.runtime.summaries import printable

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
    known: Mapping[Any, Any] | None = None,
    symmetric: bool | Sequence[Sequence[int | str]] = False,
    bound: float | None = None,
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> RankSelection:
    """Find the number of components, which may be larger than the dimensions.

    Parameters
    ----------
    tensor, loss, weights, mask, absent, nonnegative, constraints, known, symmetric, bound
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
    result, choice = fit_tensor(
        tensor,
        "auto",
        ranks=listed,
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
        bound=bound,
        max_time=max_time,
        random_state=random_state,
        progress=progress,
    )
    assert choice is not None
    return RankSelection(*choice, result)
