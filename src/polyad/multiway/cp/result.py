"""What `decompose` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from polyad.algebra.cp import CP, normalized, on_host, parameter_count
from polyad.algebra.namespace import HostArray, epsilon, to_host
from polyad.inputs.again import given_again
from polyad.inputs.arrays import as_array
from polyad.inputs.given import Given, given
from polyad.inputs.sparse import is_sparse
from polyad.multiway.cp.known import held_terms, unit_spectra
from polyad.multiway.cp.preprocessing import Preprocessing
from polyad.multiway.cp.restating import restated
from polyad.multiway.cp.scoring import (
    Scored,
    Scoring,
    check_sample_shape,
    sample_scores,
)
from polyad.multiway.projection import Residuals, peaks, sample_table, with_diagnostics
from polyad.multiway.residuals import mean_losses, pair_table, two_modes
from polyad.multiway.result import Loadings, TensorResult
from polyad.runtime.summaries import Summary
from polyad.solvers.base import Fit, Run
from polyad.solvers.losses import LOSSES
from polyad.tensors.labelled import Axis
from polyad.trust.findings import Findings
from polyad.trust.runs import start_run
from polyad.trust.study import Part
from polyad.trust.tensor_study import rows_of

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.assessment import Misfit
    from polyad.certificates.certificate import Certificate

_QUICK_GAPS = 10**5
"""Up to this many entries, the certificate of a tensor with gaps takes a moment."""


class Noise(NamedTuple):
    """What a fit's certificate needs to know of the data, so that the data need not be kept."""

    error: float
    """The norm of the residual over the observed entries."""
    mask: HostArray | None = None
    caveat: str = ""
    """Why first-order error bars may be wrong for this fit, if they may."""
    weights: HostArray | None = None
    """The caller's, which broadcast to the tensor. Those of listed entries are left empty."""
    freedom: int | None = None
    inflation: HostArray | None = None
    """As in `Misfit`."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Decomposition(TensorResult):
    """A fitted CP model, with how it was found. Printing it gives a summary, with the verdict.

    Attributes
    ----------
    cp : CP
        Unit columns, and weights in falling order of size. The row of a slice that was never
        observed is NaN. The columns of a "simplex" mode are then scaled to a sum of 1.
    model : CP
        The same.
    relative_error : float
        The norm of the residual over that of the data, on the observed entries. For an implicit
        moment it is an estimate, good to about a tenth. Weights play no part in it, and under
        `loss="bernoulli"` the residual is that from the fitted probabilities.
    loss : float
        The mean deviance of an observed entry, times its weight: under least squares, the mean
        squared residual. It is NaN in a file of version 1.
    status : Status
        "converged", "iteration_limit", "time_limit" or "degenerate".
    stages : tuple of (name, seconds, relative_error)
    warnings : tuple of str
        The warnings that the fit gave.
    advice : tuple of str
        Options that would suit the data better, such as the loss for counts.
    axes : tuple of (name, labels)
        Each mode's name, and the labels of its slices or None.
    nonnegative_modes : tuple of int
    rank_table : DataFrame or None
        With `rank="auto"`, the table behind the choice.
    options : dict
        The arguments of `decompose` that state the model, which every refit gets too.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((5, 6, 7), 3, noise=0.01, random_state=0)
    >>> result = polyad.decompose(tensor, 3, random_state=0)
    >>> str(result.status), str(result.certificate.verdict), result.to_dataframes()["mode 1"].shape
    ('converged', 'unique', (6, 3))
    """

    cp: CP
    axes: tuple[Axis, ...]
    loss: float = math.nan
    nonnegative_modes: tuple[int, ...] = ()
    _noise: Noise
    _scoring: Scoring = field(default_factory=Scoring)
    _preprocessing: Preprocessing | None = None
    _data_arguments = ("mask", "weights")

    @property
    def model(self) -> CP:
        """The same as `cp`."""
        return self.cp

    def amounts(self) -> "pd.DataFrame":
        """Return each component's height in each sample (Fmax), in the units of the data.

        That is the entry of greatest size of its part of the sample, with any scaling undone. The
        samples are the slices of `sample_mode`, or else of the first mode.
        """
        (weights, factors), mode = self._unscaled(), self._loadings.sample_mode
        heights = weights * peaks(factors[:mode] + factors[mode + 1 :])
        return sample_table(factors[mode] * heights, self.axes[mode])

    def project(
        self,
        samples: Any,
        *,
        mask: Any = None,
        weights: Any = None,
        absorbance: Any = None,
        blank: Any = None,
    ) -> "pd.DataFrame":
        """Return the `amounts` of new samples, and whether they are like those that were fitted.

        Parameters
        ----------
        samples : tensor
            As it was measured. It gets the fit's own corrections, centring and scaling.
        mask, weights
            As for `decompose`.
        absorbance, blank
            As for `CPDecomposition`. Without a blank, that of the fit is used.

        Returns
        -------
        DataFrame
            The amounts; `residual`, the mean deviance of an entry; the `leverage` that the sample
            would have among those fitted; and `outlier`, where either is far above theirs.
        """
        return self._projected(samples, mask, weights, absorbance, blank)[1]

    def _with_scores(self, samples: Any, absorbance: Any = None, blank: Any = None) -> Any:
        """Return the table of `project`, after the samples' scores."""
        scores, table = self._projected(samples, None, None, absorbance, blank)
        return sample_table(scores, Axis(""), "component").set_axis(table.index).join(table)

    def _projected(
        self, samples: Any, mask: Any, weights: Any, absorbance: Any, blank: Any
    ) -> "tuple[HostArray, pd.DataFrame]":
        """Return the scores of new samples, and the table of `project`."""
        mode, cp = self._loadings.sample_mode, on_host(self.cp)
        new, steps = self._prepared(samples, mode, mask, weights, absorbance, blank)
        scored, factors = self._scored(new, mode), list(cp.factors)
        factors[mode] = scored.scores
        model = CP(np.ones(cp.rank), factors)
        axis = new.axes[mode] if new.axes else Axis(self.axes[mode].name)
        axes = tuple(axis if j == mode else own for j, own in enumerate(self.axes))
        return scored.scores, with_diagnostics(
            replace(self, cp=model, axes=axes, _preprocessing=steps).amounts(),
            scored.scores,
            cp.factors[mode] * cp.weights,
            self._residuals(scored),
        )

    def _prepared(
        self, samples: Any, mode: int, mask: Any, weights: Any, absorbance: Any, blank: Any
    ) -> tuple[Given, Preprocessing]:
        """Return new slices along a mode as the fitted ones were prepared, and the steps taken."""
        samples = samples if hasattr(samples, "shape") else as_array(samples)
        new = given(samples, mask, weights, self.options.get("absent", "zero"))
        new = given_again(new, self.axes, self._selections, mode)
        check_sample_shape(new.data.shape, self.cp, mode)
        if not new.axes:
            new = new._replace(
                axes=tuple(Axis(a.name) if j == mode else a for j, a in enumerate(self.axes))
            )
        steps = (self._preprocessing or Preprocessing()).for_samples(new, mode, blank, absorbance)
        return steps.applied(new, mode) if self._preprocessing else (new, steps)

    def _scored(self, new: Given, mode: int) -> Scored:
        return sample_scores(self.cp, new, mode, self._scoring, mode in self.nonnegative_modes)

    def _residuals(self, scored: Scored) -> Residuals:
        noise, parameters = self._noise, parameter_count(self.cp.shape, self.cp.rank)
        observed = math.prod(self.cp.shape) if noise.mask is None else int(noise.mask.sum())
        observed = observed if noise.freedom is None else max(noise.freedom + parameters, 1)
        usual, degree = math.inf, LOSSES[self._scoring.loss].degree
        if parameters < observed and scored.is_weighted == (noise.weights is not None):
            entry = np.abs(to_host(self.cp.weights)).max() / math.sqrt(math.prod(self.cp.shape))
            # The fit's residual is too small by this share, and a new one about as much too large.
            loss = noise.error**2 / observed if math.isnan(self.loss) else self.loss  # version 1
            usual = loss / (1 - parameters / observed) ** 2
            usual = max(usual, epsilon(self.cp.weights) * entry**degree)
        return Residuals(scored.deviances, scored.counts, self.cp.rank, usual, degree)

    def _unscaled(self) -> CP:
        """Return the model in NumPy, with the scaling of the data undone."""
        (weights, factors), steps = on_host(self.cp), self._preprocessing
        if steps is None or steps.scale is None:
            return CP(weights, factors)
        if steps.scales is None:
            raise ValueError("this file lacks the sizes of its samples; give them to project")
        scaled = factors[steps.scale] * steps.scales.reshape(-1, 1)
        return CP(weights, [scaled if j == steps.scale else f for j, f in enumerate(factors)])

    @property
    def _loadings(self) -> Loadings:
        return Loadings(self.cp, self.axes, self.options.get("sample_mode") or 0)

    def _verdict(self) -> "Certificate":
        return certificate_of(self.cp, self.options, 1.0, epsilon(self.cp.weights))

    def _certified(self) -> "Certificate":
        """CP has bars without samples too, and checks how far a proof reaches into the bars."""
        evidence = self._noise, self._findings
        return certificate_of(self.cp, self.options, 1.0, epsilon(self.cp.weights), evidence)

    def _is_quick_to_certify(self) -> bool:
        is_plain = self._noise.mask is None and self._noise.weights is None
        is_small = is_plain or math.prod(self.cp.shape) <= _QUICK_GAPS
        return is_small and super()._is_quick_to_certify()

    def _description(self) -> Summary:
        model = f"rank {self.cp.rank}, for a {' x '.join(map(str, self.cp.shape))} tensor"
        if ridge := self.options.get("ridge"):
            model += f", under a ridge of {ridge:.3g}"
        lines = [("Model", model), *(("Columns", line) for line in self._shapes())]
        steps = self._preprocessing
        return [*lines, ("Data", steps.description(self.axes))] if steps else lines

    def _shapes(self) -> Iterator[str]:
        """Say which components are the known ones, and which strengths were chosen."""
        if tables := self.options.get("known"):
            weights, factors = on_host(self.cp)
            seen = [np.flatnonzero(~np.isnan(factor[:, 0])) for factor in factors]
            cp = normalized(CP(weights, [f[rows] for f, rows in zip(factors, seen, strict=True)]))
            terms = held_terms(unit_spectra(tables, seen), cp)
            for name, term in zip(next(iter(tables.values())), terms, strict=True):
                yield f"component {term} is the known {name!r}" if term >= 0 else f"no {name!r}"
        for mode, strength in (self.options.get("strengths") or {}).items():
            name, shape = self.axes[mode].name, self.options["constraints"][mode]
            if not strength:
                yield f"{name} left free, since {shape} columns predict worse"
            elif shape == "smooth":
                yield f"{name} smooth ({strength} splines)"
            else:
                yield f"{name} sparse (0 under {strength:.1%} of a column's peak)"

    def _quality(self) -> str:
        if (loss := self.options.get("loss", "gaussian")) == "gaussian":
            return super()._quality()
        error = f"relative error {self.relative_error:.4g}"
        return f"mean {loss.title()} deviance {self.loss:.4g}; {error}"

    def _residual_table(self, data: Any, modes: Any) -> "pd.DataFrame":
        up, across = pair = two_modes(modes, self.axes, self._loadings.sample_mode)
        study, fit = cast(Any, self._restated(data, start_run(0, None, None), None))
        loss = study.problem.adapted(fit.cp).loss

        def losses_of(row: HostArray, part: Any) -> Any:
            return loss.slice_deviances(part, rows_of(fit.cp, row, up), across) * study.units

        return pair_table(mean_losses(study.data, up, across, losses_of), self.axes, pair)

    def _tables(self) -> "dict[str, pd.DataFrame]":
        return super()._tables() | {"amounts": self.amounts()}

    def _facts(self) -> dict[str, Any]:
        own = {"shape": self.cp.shape, "loss": self.loss, "ridge": self.options.get("ridge", 0)}
        return super()._facts() | own

    def _restated(
        self, data: Any, run: Run, sample_mode: Any, mask: Any = None, weights: Any = None
    ) -> Part[Fit]:
        """The mask and the weights are the fit's own, unless they are given."""
        own, options = self._noise, dict(self.options)
        if weights is None and own.weights is not None and not own.weights.size:
            raise ValueError(
                "a fit does not keep the weights of listed entries; give them to validate"
            )
        tensor = given(data, mask, weights, options.pop("absent", "zero"))
        tensor = given_again(tensor, self.axes, self._selections)
        if weights is None:
            tensor = tensor._replace(weights=own.weights)
        if mask is None and not is_sparse(tensor.data):
            tensor = tensor._replace(mask=own.mask)
        if self._preprocessing and np.shape(tensor.data) == self.cp.shape:
            tensor = self._preprocessing.applied(tensor, self._loadings.sample_mode)[0]
        is_same = sample_mode in (None, options.get("sample_mode"))
        starts = 1 + (is_same and self._findings.has_all_rivals)
        options |= {} if sample_mode is None else {"sample_mode": sample_mode}
        rivals = [rival for rival, _ in self._findings.rivals]
        return restated(self.cp, tensor, run, options, self.status, rivals, starts)


def certificate_of(
    cp: CP,
    options: dict[str, Any],
    budget: float,
    precision: float,
    evidence: tuple[Noise, Findings] | None = None,
) -> "Certificate":
    """Certify a fitted model, whose unobserved rows may be NaN."""
    # Imported here, since `decompose` needs no SciPy.
    from polyad.certificates.assessment import assess
    from polyad.certificates.rivals import RivalRules

    weights, factors = on_host(cp)
    known = CP(weights, [np.nan_to_num(factor) for factor in factors])
    symmetric, shapes = options.get("symmetric", False), (options.get("constraints") or {}).values()
    rules = RivalRules(
        precision,
        options.get("nonnegative", ()),
        options.get("fixed_modes", ()),
        (options.get("bound") or np.inf) ** len(factors),
        symmetric is True,
        has_others=bool({"unimodal", "smooth", "sparse"} & set(shapes) or options.get("known"))
        or not isinstance(symmetric, bool),
    )
    if evidence is None:
        return assess(known, None, budget, rules)
    certificate = assess(known, _misfit(*evidence, options), budget, rules)
    if "simplex" in shapes and (bars := certificate.error_bars):
        # The weights then hold the columns' sums, and are as uncertain as the whole terms.
        widths = bars.terms * np.where(weights, np.abs(weights), 1)
        certificate = replace(certificate, error_bars=bars._replace(weights=widths))
    findings = evidence[1]
    notes = [f"There are no error bars, since {findings.no_bars}."] if findings.no_bars else []
    return replace(certificate, entry_bars=findings.entry_bars, notes=(*certificate.notes, *notes))


def _misfit(noise: Noise, findings: Findings, options: dict[str, Any]) -> "Misfit":
    from polyad.certificates.assessment import Misfit
    from polyad.certificates.error_bars import ErrorBars

    weights = noise.weights if noise.inflation is None else None
    heaviest = 1.0 if weights is None else float(weights.max())
    return Misfit(
        error=noise.error / math.sqrt(heaviest),
        mask=noise.mask,
        caveat=noise.caveat,
        doubts=findings.doubts or {},
        resampled=ErrorBars(*findings.bars) if findings.bars else None,
        is_noise_known=not findings.no_bars and options.get("loss", "gaussian") == "gaussian",
        weights=None if weights is None else weights / heaviest,
        freedom=noise.freedom,
        inflation=noise.inflation,
    )
