"""The public call for block terms."""

from collections.abc import Sequence
from typing import Any, Literal

from polyad.inputs.given import given
from polyad.multiway.block_terms.model import check_sizes
from polyad.multiway.block_terms.result import BlockTermDecomposition
from polyad.multiway.block_terms.study import BlockFit, BlockTermStudy
from polyad.multiway.fitting import fit_study, warned
from polyad.multiway.sliced import read
from polyad.solvers.base import Status
from polyad.trust.findings import Findings
from polyad.trust.runs import running

_DEGENERATE = (
    "The fit is degenerate: some terms grow while they cancel, so no best fit of these sizes seems "
    "to exist and those terms mean nothing. Try fewer terms, or other sizes."
)


def decompose_block_terms(
    tensor: Any,
    sizes: Sequence[int],
    *,
    sample_mode: int | str | None = None,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> BlockTermDecomposition:
    """Fit a sum of terms `outer(A @ B.T, c)`, each a matrix of low rank times a vector.

    This is CP with repeated columns in the last mode, where CP itself is not unique.

    Parameters
    ----------
    tensor : real array of shape (I, J, K)
        Dense, masked, xarray, sparse, Dask or memory-mapped. NaN is missing.
    sizes : sequence of int
        The rank L of each term's matrix, which is I by J.
    sample_mode, mask, absent, max_time, random_state, progress
        As for `decompose`.

    Returns
    -------
    BlockTermDecomposition
        Its arrays are NumPy's, in double precision.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_block_terms((12, 10, 5), [2, 3], random_state=0)
    >>> result = polyad.decompose_block_terms(tensor, [2, 3], random_state=0)
    >>> [A.shape for A, B, c in result.model], str(result.certificate.verdict)
    ([(12, 2), (12, 3)], 'unique')
    """
    with running("decompose", random_state, max_time, progress) as run:
        fields = read(given(tensor, mask, absent=absent), sample_mode)
        study = BlockTermStudy(**fields, sizes=check_sizes(sizes, fields["tensor"].shape))
        if not study.null_error:
            raise ValueError("the tensor is all zeros, so there is nothing to fit")
        result, _ = fit_study(study, study.sizes, run, _result)
    return warned(result)


def _result(study: BlockTermStudy, fit: BlockFit, findings: Findings) -> BlockTermDecomposition:
    warnings = [_DEGENERATE] * (fit.status == Status.DEGENERATE)
    fields = study.result_fields(fit, findings, warnings)
    return BlockTermDecomposition(terms=study.published(fit)[0], **fields)
