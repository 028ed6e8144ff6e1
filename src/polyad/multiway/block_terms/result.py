"""What `decompose_block_terms` returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.multiway.block_terms.model import BlockTerms
from polyad.multiway.block_terms.study import BlockTermStudy, scores_of, weights_of
from polyad.multiway.result import Loadings, certificate_with
from polyad.multiway.sliced import SlicedResult
from polyad.runtime.summaries import Summary
from polyad.tensors.labelled import Axis

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BlockTermDecomposition(SlicedResult):
    """A fitted sum of terms of multilinear rank (L, L, 1). Printing it gives a summary.

    Attributes
    ----------
    terms, model : BlockTerms
        It gives each term as `(A, B, c)`, in the order of the sizes.
    relative_error, status, stages, warnings, axes, options
        As in a `Decomposition`.
    """

    terms: BlockTerms

    @property
    def model(self) -> BlockTerms:
        """The same as `terms`."""
        return self.terms

    @property
    def _in_range(self) -> tuple[BlockTerms, float]:
        """The model without NaN and over a scale, at which its squares are in range."""
        model = self.model.take([np.arange(n) for n in self.model.shape])
        scale = float(np.abs(model.A).max()) or 1.0
        return replace(model, A=model.A / scale), scale

    @property
    def _loadings(self) -> Loadings:
        """Column "1:0" of the first two factors is the first of term 1."""
        model, (scaled, scale) = self.model, self._in_range
        names = [f"{r}:{j}" for r, size in enumerate(model.sizes) for j in range(size)]
        columns = [Axis("component:column", np.array(names))] * 2 + [Axis("component")]
        cp = CP(weights_of(scaled) * scale, [model.A, model.B, model.C])
        return Loadings(cp, self.axes, self._along, columns)

    def _study(self, fields: dict[str, Any]) -> BlockTermStudy:
        return BlockTermStudy(**fields, sizes=self.model.sizes)

    def _scores(self) -> HostArray:
        model, scale = self._in_range
        return scores_of(model, self._along) * scale

    def _description(self) -> Summary:
        sizes, shape = ", ".join(map(str, self.model.sizes)), " x ".join(map(str, self.model.shape))
        return [("Model", f"block terms (L, L, 1) with L = {sizes}, for a {shape} tensor")]

    def _verdict(self) -> "Certificate":
        from polyad.multiway.block_terms.uniqueness import decide

        note = "Within a term only A @ B.T is determined, and not the columns of A and B."
        terms = CP(self._loadings.cp.weights, [self.model.C])
        return certificate_with(decide(self._in_range[0]), terms, notes=(note,))

    def _components(self) -> "pd.DataFrame":
        return super()._components().assign(size=self.model.sizes)

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"rank": len(self.model), "sizes": self.model.sizes}

    def _is_quick_to_certify(self) -> bool:
        return True
