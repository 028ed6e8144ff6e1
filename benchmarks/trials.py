"""The random settings of one problem of the sweep, and what was found wrong with its fit."""

from benchmarks.sweep_tensors import Trial


def families(prefix):
    """Return a table of families, and a decorator that adds a check of a `Trial` to it."""
    table = {}

    def family(check):
        def run(rng, scale):
            trial = Trial(rng, scale)
            try:
                check(trial)
            except Exception as error:  # a lost draw too, and its settings say how to repeat it
                trial.faults.append(repr(error))
            return trial.outcome()

        table[f"{prefix}-{check.__name__.replace('_', '-')}"] = run
        return check

    return table, family
