"""The random settings of one problem of the sweep, and what was found wrong with its fit."""

import math

SLACK = 1.02
"""A fit may have this many times the loss of the planted model."""

MOST_LOAD = 0.3
"""Parameters for each observed entry. Above this a search may fail, and says so."""


class Trial:
    """The random settings of one problem, and what was found wrong with its fit."""

    def __init__(self, rng, scale):
        self.rng, self.scale = rng, scale
        self.settings, self.figures, self.faults = {}, [], []
        self.seed = int(rng.integers(2**31))

    def choose(self, name, *values):
        self.settings[name] = values[self.rng.integers(len(values))]
        return self.settings[name]

    def number(self, name, low, high):
        """Draw evenly in the logarithm."""
        self.settings[name] = float(f"{low * (high / low) ** self.rng.random():.2g}")
        return self.settings[name]

    def size(self, low, high):
        high = low + (high - low) * self.scale
        return round(low * (high / low) ** self.rng.random())

    def count(self, name, low, high):
        self.settings[name] = self.size(low, high)
        return self.settings[name]

    def shape(self, least=4, most=120, orders=(2, 3, 3, 3, 3, 4, 5)):
        order = int(self.rng.choice(orders))
        longest = max(round(most ** min(3 / order, 1) / (1 + (order > 3))), least)
        self.settings["shape"] = tuple(self.size(least, longest) for _ in range(order))
        return self.settings["shape"]

    def rank(self, shape, most=25, share=1.0):
        room = MOST_LOAD * share * math.prod(shape) / sum(shape)
        self.settings["rank"] = self.size(1, max(min(most, room), 1))
        return self.settings["rank"]

    def require(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def compare(self, found, reference, name="loss", slack=SLACK):
        ratio = found / reference
        self.figures.append(f"{name} {ratio:.3g} times the reference's")
        self.require(ratio <= slack, f"the {name} is too high")

    def outcome(self):
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return not self.faults, "; ".join([settings, *self.figures, *self.faults])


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
