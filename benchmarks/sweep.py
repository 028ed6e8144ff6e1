"""Default calls on random problems: python -m benchmarks.sweep [FAMILY ...] [--seed N] [--draws N].

A benchmark is one point, and users bring the points in between. Each lost draw is printed with its
settings. Repeat it with its own --seed and --draws 1.
"""

import argparse
import logging
import sys
import warnings

import numpy as np

from benchmarks import sweep_models, sweep_sources, sweep_tensors

FAMILIES = sweep_tensors.FAMILIES | sweep_models.FAMILIES | sweep_sources.FAMILIES


def lost_draws(name, seeds, scale=1.0):
    """Yield a line for each draw that loses to its reference, or raises."""
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            holds, description = FAMILIES[name](np.random.default_rng(seed), scale)
        if not holds:
            yield f"{name} --seed {seed}: {description}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"or their beginnings: {', '.join(FAMILIES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the largest sizes")
    options = parser.parse_args()
    names = [name for name in FAMILIES if name.startswith(tuple(options.families or [""]))]
    if not names:
        parser.error("no such family")
    logging.disable(logging.WARNING)
    total = 0
    for name in names:
        lost = 0
        for line in lost_draws(
            name, range(options.seed, options.seed + options.draws), options.scale
        ):
            print("   ", line, flush=True)
            lost += 1
        print(f"{name}: lost {lost} of {options.draws}", flush=True)
        total += lost
    sys.exit(total > 0)


if __name__ == "__main__":
    main()
