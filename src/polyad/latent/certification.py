"""The certificate of a latent-variable model."""

from dataclasses import replace

from polyad.certificates.assessment import assess
from polyad.certificates.certificate import INDEPENDENT_NOISE, SAMPLES, Certificate, with_unstable
from polyad.certificates.evidence import Verdict
from polyad.latent.base import Fitted, Method, Model
from polyad.latent.resampling import REFITS, ModelSpread, each_array, longer

NORMAL_QUANTILE = 1.96
"""The half-width of a 95% interval, in standard errors."""

_UNIDENTIFIED = "not identified, as the note says"
_SIMULATED = (
    "the data was not at hand, so the error bars take the model to be exactly right; "
    "validate checks the components on the data"
)


def certify_model(method: Method, fitted: Fitted, spread: ModelSpread | None) -> Certificate:
    """Certify the model's own moment tensor, and add what refits have shown of its parameters."""
    faults = tuple(method.faults(fitted.model))
    certificate = _verdict(method, fitted.model, bool(faults))
    certificate = replace(certificate, notes=(*map(str, faults), *fitted.doubts))
    for fault in faults:
        concerned = getattr(fault, "components", range(fitted.model.n_components))
        certificate = with_unstable(certificate, concerned, _UNIDENTIFIED)
    if spread is None:
        return certificate
    for component, reason in spread.unstable.items():
        certificate = with_unstable(certificate, [component], reason)
    bars, is_robust = spread.bars, not spread.is_simulated
    source = f"{REFITS} refits to {'resamples of the data' if is_robust else 'simulated data'}"
    if fitted.errors:
        by_formula = each_array(lambda error: NORMAL_QUANTILE * error, fitted.errors)
        bars = longer(fitted.model.widened(by_formula), bars)
        source = f"the fit's standard errors, or {source} where those vary more"
    return replace(
        certificate,
        error_bars=bars,
        error_model=SAMPLES if is_robust else INDEPENDENT_NOISE,
        caveat="" if is_robust else _SIMULATED,
        notes=(f"The error bars come from {source}.", *certificate.notes),
    )


def _verdict(method: Method, model: Model, has_faults: bool) -> Certificate:
    cp = model.moment()
    certificate = assess(cp)
    unproved = replace(
        certificate,
        verdict=Verdict.UNKNOWN,
        rival=None,
        locally_unique=None,
        family_dimension=None,
    )
    if method.refine and not has_faults and (theorem := model.theorem()):
        return replace(
            unproved,
            verdict=Verdict.UNIQUE,
            reason=theorem,
            margin=None,
            locally_unique=True,
            non_unique_components=(),
            unstable_components=(),
            why_unstable={},
            skipped=(),
        )
    reason = f"in the model's moment of order {len(cp.factors)}, {certificate.reason}"
    if certificate.verdict == Verdict.NOT_UNIQUE:
        if not model.moment_is_everything():
            certificate = unproved
            reason += "; other moments or a boundary may still decide"
        certificate = replace(certificate, reason=reason)
        doubted = certificate.non_unique_components
        return with_unstable(certificate, doubted, "the moment is not unique")
    gap = model.proof_gap()
    if has_faults:
        gap = "the data may not hold that moment's components (see the note)"
    if gap:
        reason += f", but {gap}" * (certificate.verdict == Verdict.UNIQUE)
    return replace(unproved if gap else certificate, reason=reason)
