"""What files hold of decompositions, and of the solvers among their options."""

from polyad.multiway.registry import TENSOR_MODELS
from polyad.runtime.record import Record

RECORDS = {
    "Axis": Record("tensors.labelled.Axis", "name labels"),
    "CP": Record("algebra.cp.CP", "weights factors"),
    "Findings": Record(
        "trust.findings.Findings", "no_bars doubts rivals bars entry_bars is_at_rest has_all_rivals"
    ),
    "Selection": Record(
        "inputs.matching.Selection", "mode name keeps choices kept is_by_position block"
    ),
    "Stage": Record("solvers.base.Stage", "name seconds relative_error"),
    "ALS": Record("solvers.ALS", "max_iter tol"),
    "Auto": Record("solvers.Auto", "budget"),
    "GaussNewton": Record("solvers.GaussNewton", "max_iter tol"),
    "Jennrich": Record("solvers.Jennrich", "n_starts"),
    "Net": Record("solvers.Net", "epsilon max_points refine"),
    "Power": Record("solvers.Power", "n_starts max_iter"),
    "Rank1": Record("solvers.Rank1", "n_starts start max_iter refine"),
    "Subspace": Record("solvers.Subspace", "n_starts max_iter"),
} | {name: record for model in TENSOR_MODELS for name, record in model.records.items()}
