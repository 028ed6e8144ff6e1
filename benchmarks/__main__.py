"""Run the named sections, or all, and put each one's table in docs/benchmarks.md."""

import argparse
import logging
import re
import warnings

from benchmarks import (
    ablation,
    cluster,
    coverage,
    growth,
    learning,
    models,
    multiway,
    papers,
    scale,
    sources,
    speed,
    studies,
)
from benchmarks.tools import DOCS

SECTIONS = {
    "studies": studies.beside_one_fit,
    "study-growth": studies.growth,
    "recovery": speed.recovery,
    "tensors": speed.tensors,
    "measured": speed.measured,
    "poisson": speed.poisson,
    "other-models": multiway.other_models,
    "models": models.beside_peers,
    "starts": models.moment_starts,
    "ica-noise": sources.under_noise,
    "dictionaries": sources.dictionaries,
    "papers": papers.claims,
    "samples": learning.errors,
    "tensor-coverage": coverage.tensor_coverage,
    "coverage": coverage.coverage,
    "growth": growth.growth,
    "scale": scale.sizes,
    "cluster": cluster.streaming,
    "ablation": ablation.table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in names:
        lines = []
        for row in SECTIONS[name]():
            lines.append(f"| {' | '.join(map(str, row))} |")
            print(lines[-1], flush=True)
            if len(lines) == 1:
                lines.append("|" + "---|" * len(row))
        page = DOCS / "benchmarks.md"
        block = "\n".join([f"<!-- {name} -->", *lines, "<!-- end -->"])
        page.write_text(
            re.sub(f"<!-- {name} -->.*?<!-- end -->", block, page.read_text(), flags=re.S)
        )


if __name__ == "__main__":
    main()
