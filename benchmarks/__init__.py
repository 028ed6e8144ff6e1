"""Measure polyad beside its peers. `python -m benchmarks` rewrites docs/benchmarks.md."""
