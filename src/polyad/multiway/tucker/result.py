"""What `decompose_tucker` returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.multiway.result import Loadings, certificate_with
from polyad.multiway.sliced import SlicedResult
from polyad.multiway.tucker.model import Tucker
from polyad.multiway.tucker.study import COMPONENTS, TuckerStudy, scores_of
from polyad.runtime.summaries import Summary
from polyad.tensors.labelled import Axis

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TuckerDecomposition(SlicedResult):
    """A fitted Tucker model. Printing it gives a summary.

    Only its subspaces are determined, so in its certificate and in `validate` component j is the
    subspace of mode j. That of the samples is the span of the slices that its columns stand for.

    Attributes
    ----------
    tucker, model : Tucker
        It unpacks as `core, factors`.
    singular_values : list of arrays
        Each mode's, once the others are projected on their subspaces. The gap after the last one
        that is kept is what secures the subspace.
    noise_angles : array
        For each mode about how many degrees independent noise turns its weakest direction.
    relative_error, status, stages, warnings, axes, options
        As in a `Decomposition`.
    """

    tucker: Tucker
    singular_values: list[HostArray]
    noise_angles: HostArray

    @property
    def model(self) -> Tucker:
        """The same as `tucker`."""
        return self.tucker

    @property
    def _loadings(self) -> Loadings:
        pairs = zip(self.singular_values, self.model.ranks, strict=True)
        weakest = np.array([values[rank - 1] for values, rank in pairs])
        columns = [Axis("direction")] * len(self.axes)
        return Loadings(CP(weakest, self.model.factors), self.axes, self._along, columns)

    def _study(self, fields: dict[str, Any]) -> TuckerStudy:
        return TuckerStudy(**fields, nonnegative=self.options["nonnegative"])

    def _scores(self) -> HostArray:
        return scores_of(self.model, self._along)

    def _gaps(self) -> list[float]:
        """Return each mode's ratio of the last singular value that is kept to the next."""
        pairs = zip(self.singular_values, self.model.ranks, strict=True)
        around = (np.append(values, 0.0)[rank - 1 : rank + 1] for values, rank in pairs)
        return [kept / left if left else math.inf for kept, left in around]

    def _description(self) -> Summary:
        (core, factors), shape = self.model, self.model.shape
        kind = "nonnegative Tucker" if self.options["nonnegative"] else "Tucker"
        share = (core.size + sum(factor.size for factor in factors)) / math.prod(shape)
        ranks, sizes = (" x ".join(map(str, numbers)) for numbers in (core.shape, shape))
        lines = [
            (
                "Model",
                f"{kind} of ranks {ranks}, for a {sizes} tensor ({100 * share:.2g}% of its size)",
            ),
            ("Subspaces", f"only they are determined, and not their columns. {COMPONENTS}"),
        ]
        for mode, (gap, angle) in enumerate(zip(self._gaps(), self.noise_angles, strict=True)):
            name = self.axes[mode].name
            text = (
                f"{name}: " * (name != f"mode {mode}")
                + f"{core.shape[mode]} of {shape[mode]} directions"
            )
            if core.shape[mode] < shape[mode]:
                text += f"; the weakest is {gap:.3g} times the next" * math.isfinite(gap)
                text += f"; independent noise would turn it by {angle:.2g}°"
            lines.append((f"Mode {mode}", text))
        return lines

    def summary(self) -> Summary:
        """Return the lines on the fit itself, each as a heading and a sentence."""
        return [line for line in super().summary() if line[0] != "Weights"]

    def _verdict(self) -> "Certificate":
        from polyad.certificates.evidence import Finding, Verdict

        verdict, reason = Verdict.NOT_UNIQUE, "the core can undo any rotation of a factor"
        if self.model.core.size == 1 and self.model.core.any():
            verdict, reason = Verdict.UNIQUE, "a single term is always unique"
        elif self.options["nonnegative"]:
            verdict, reason = Verdict.UNKNOWN, "signs fix the columns only where many are zero"
        modes = CP(self._loadings.cp.weights, [np.eye(len(self.axes))])
        return certificate_with(Finding(verdict, reason), modes)

    def _components(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {
            "mode": [axis.name for axis in self.axes],
            "rank": self.model.ranks,
            "gap": self._gaps(),
            "noise_angle": self.noise_angles,
        }
        if bars := self.certificate.error_bars:
            columns["angle_error"] = np.degrees(np.arcsin(bars.terms))
        return pd.DataFrame(columns).rename_axis("component")

    def _core_table(self) -> "pd.DataFrame":
        import pandas as pd

        places = [range(rank) for rank in self.model.ranks]
        index = pd.MultiIndex.from_product(places, names=[axis.name for axis in self.axes])
        return pd.DataFrame({"core entry": self.model.core.ravel()}, index)

    def _tables(self) -> "dict[str, pd.DataFrame]":
        return super()._tables() | {"core": self._core_table()}

    def _figures(self) -> "dict[str, tuple[str, pd.DataFrame]]":
        return {"Singular values": ("singular_values", self._components())}

    def _facts(self) -> dict[str, Any]:
        facts = {key: v for key, v in super()._facts().items() if key not in ("rank", "weights")}
        return {"ranks": self.model.ranks, **facts, "noise_angles": self.noise_angles}

    def _is_quick_to_certify(self) -> bool:
        return True
