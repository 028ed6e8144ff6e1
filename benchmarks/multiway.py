"""PARAFAC2, Tucker and block terms beside their peers, at one size and at ten times that."""

import pickle
import re
import tempfile
from pathlib import Path

import numpy as np

import polyad
from benchmarks.tools import in_new_process, timed
from polyad import datasets


def _peaks(scale):
    return datasets.make_shifted_peaks(15 * scale, 5, channels=150, noise=0.1, random_state=1)[0], 5


def _core(scale, **kind):
    shape, ranks = (50 * scale, 100, 100), (10, 8, 6)
    return datasets.make_tucker(shape, ranks, noise=0.1, random_state=1, **kind)[0], ranks


def _blocks(scale):
    sizes = [2, 3, 3, 4]
    return datasets.make_block_terms((60, 50, 20 * scale), sizes, noise=0.1, random_state=1)[
        0
    ], sizes


# Each contestant returns a function that forms its model, which is not timed.


def _parafac2(slices, rank, **options):
    return polyad.decompose_parafac2(slices, rank, random_state=0, **options).model.to_slices


def _tucker(tensor, ranks, **options):
    return polyad.decompose_tucker(tensor, ranks, random_state=0, **options).model.to_tensor


def _block_terms(tensor, sizes):
    return polyad.decompose_block_terms(tensor, sizes, random_state=0).model.to_tensor


def _tensorly_parafac2(slices, rank):
    from tensorly.decomposition import parafac2
    from tensorly.parafac2_tensor import parafac2_to_slices

    model = parafac2(slices, rank, nn_modes=[0], random_state=0)
    return lambda: parafac2_to_slices(model)


def _matcouply(slices, rank, nonnegative):
    from matcouply.decomposition import parafac2_aoadmm

    return parafac2_aoadmm(slices, rank, non_negative=nonnegative, random_state=0).to_matrices


def _tensorly_tucker(tensor, ranks, nonnegative=False):
    from tensorly import tucker_to_tensor
    from tensorly.decomposition import non_negative_tucker, tucker

    gaps = np.isnan(tensor)
    options = {"mask": 1.0 - gaps} if gaps.any() else {}
    method = non_negative_tucker if nonnegative else tucker
    model = method(
        np.nan_to_num(tensor) if options else tensor, list(ranks), random_state=0, **options
    )
    return lambda: tucker_to_tensor(model)


def _pyttb(tensor, ranks):
    import pyttb

    model = pyttb.tucker_als(pyttb.tensor(tensor), list(ranks), printitn=0)[0]
    return lambda: model.full().data


NONNEGATIVE = {"nonnegative": True}

CASES = [
    ("PARAFAC2", _peaks, {}, {"polyad": _parafac2, "TensorLy": _tensorly_parafac2}),
    ("PARAFAC2, nonnegative", _peaks, NONNEGATIVE, {"polyad": _parafac2, "MatCoupLy": _matcouply}),
    ("Tucker", _core, {}, {"polyad": _tucker, "TensorLy": _tensorly_tucker, "pyttb": _pyttb}),
    (
        "Tucker, 30% missing",
        lambda scale: _core(scale, missing=0.3),
        {},
        {"polyad": _tucker, "TensorLy": _tensorly_tucker},
    ),
    (
        "Tucker, nonnegative",
        lambda scale: _core(scale, **NONNEGATIVE),
        NONNEGATIVE,
        {"polyad": _tucker, "TensorLy": _tensorly_tucker},
    ),
    ("Block terms", _blocks, {}, {"polyad": _block_terms}),
]


def _measure(path, fit, options):
    """Return the seconds, the peak bytes by then, and the relative error."""
    with path.open("rb") as file:
        data, size = pickle.load(file)
    few = data[:10] if isinstance(data, list) else data[:12, :12, :12].copy()
    fit(few, size, **options)  # imports and compilation are not timed
    formed, seconds = timed(lambda: fit(data, size, **options))
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    given, model = np.concatenate(data), np.concatenate(formed())
    return seconds, peak, np.sqrt(np.nansum((given - model) ** 2) / np.nansum(given**2))


def other_models(scales=(1, 10)):
    yield "Model", "By", "Data", "Relative error", "Time", "Peak memory"
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{scale}.pickle" for scale in scales]
        for title, make, options, contestants in CASES:
            for scale, path in zip(scales, paths, strict=True):
                path.write_bytes(pickle.dumps(make(scale)))
            sizes = " → ".join(f"{path.stat().st_size / 1e6:,.1f} MB" for path in paths)
            for name, fit in contestants.items():
                runs = [in_new_process(_measure, path, fit, options)[0] for path in paths]
                yield (
                    title,
                    name,
                    sizes,
                    " → ".join(f"{error:.4f}" for _, _, error in runs),
                    " → ".join(f"{seconds:.3g} s" for seconds, _, _ in runs),
                    " → ".join(f"{peak / 1e6:,.0f} MB" for _, peak, _ in runs),
                )
