"""What files hold of decompositions, and of the solvers among their options."""

from polyad.io.archive.record import Record

RECORDS = {
    "Axis": Record("tensors.labelled.Axis", "name labels"),
    "CP": Record("algebra.cp.CP", "weights factors"),
    "CoupledDecomposition": Record(
        "multiway.coupled.result.CoupledDecomposition",
        "cps relative_errors status stages warnings axes shared options _coverage",
    ),
    "Decomposition": Record(
        "multiway.cp.result.Decomposition",
        "cp relative_error status stages warnings axes loss advice nonnegative_modes rank_table "
        "options _evidence _scoring _preprocessing",
    ),
    "Evidence": Record(
        "multiway.cp.evidence.Evidence",
        "error mask caveat no_bars is_tested doubts rivals sample_bars entry_bars weights "
        "freedom inflation",
    ),
    "Preprocessing": Record(
        "multiway.cp.preprocessing.Preprocessing", "center scale observed offsets scales dark"
    ),
    "Scoring": Record(
        "multiway.cp.scoring.Scoring", "loss constant penalty weights typical_weight"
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
}
