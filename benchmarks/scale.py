"""Time and peak memory at ten times the usual sizes and more."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import polyad
from benchmarks.tools import in_new_process, row_errors, timed
from polyad import datasets


def sizes():
    yield "Problem", "Measured"
    with tempfile.TemporaryDirectory() as folder:
        for case in (
            _dense,
            _certificate,
            _implicit,
            _mixture,
            _symbols,
            _corpus,
            _sparse,
            _ranks,
            _table,
        ):
            yield from case(Path(folder))


def _memory(peak, size):
    return f"peak memory {peak / 1e9:.2f} GB, {peak / size:.2f} times the data"


def _decompose_file(path, rank):
    tensor = np.load(path)
    return timed(lambda: polyad.decompose(tensor, rank, random_state=0).cp, patience=0)


def _dense(folder):
    tensor, truth = datasets.make_tensor((400,) * 3, 20, noise=0.1, random_state=1)
    np.save(folder / "X.npy", tensor)
    (cp, seconds), peak = in_new_process(_decompose_file, folder / "X.npy", 20)
    found = np.mean(polyad.match(truth, cp).scores > 0.99)
    yield (
        "400³ at rank 20",
        f"{found:.0%} recovered in {seconds:.2g} s; {_memory(peak, tensor.nbytes)}",
    )


def _certificate(folder):
    cp = datasets.make_tensor((200,) * 3, 100, random_state=1)[1]
    certificate, seconds = timed(polyad.certify, cp, patience=2)
    yield "Certify 200³ at rank 100", f"{certificate.verdict} in {seconds:.2g} s"


def _decompose_moment(path, variance):
    X = np.load(path)
    moment = polyad.moments.gaussian_moment(X, 3, variance)
    return timed(
        lambda: polyad.decompose(moment, 50, symmetric=True, random_state=0).cp, patience=0
    )


def _implicit(folder):
    X, truth = datasets.make_gaussians(100_000, 1000, 50, noise=1, random_state=1)
    np.save(folder / "X.npy", X)
    (cp, seconds), peak = in_new_process(_decompose_moment, folder / "X.npy", 1e-3)
    found = np.mean(row_errors(truth.means, cp.factors[0].T) < 0.1)
    yield (
        "Implicit third moment, 100,000 × 1,000, rank 50",
        f"{found:.0%} recovered in {seconds:.3g} s; {_memory(peak, X.nbytes)}",
    )


def _fit_file(name, k, path, attribute):
    X = np.load(path) if path.suffix == ".npy" else scipy.sparse.load_npz(path)
    model = getattr(polyad, name)(k, random_state=0)
    return timed(lambda: getattr(model.fit(X), attribute), patience=0)


def _mixture(folder):
    X, truth = datasets.make_gaussians(1_000_000, 50, 200, noise=1, random_state=1)
    for n in (100_000, 1_000_000):
        np.save(folder / "X.npy", X[:n])
        (means, seconds), peak = in_new_process(
            _fit_file, "SphericalGaussianMixture", 200, folder / "X.npy", "means_"
        )
        found = np.mean(row_errors(truth.means, means) < 0.3)
        yield (
            f"200 Gaussians, {n:,} × 50",
            f"{found:.0%} recovered in {seconds:.2g} s"
            + f"; {_memory(peak, X.nbytes)}" * (n == len(X)),
        )


def _symbols(folder):
    x = datasets.make_categorical_hmm(10**7, 6, 12, random_state=1)[0]
    model = polyad.CategoricalHMM(12, random_state=0)
    model.fit(x[:5000])
    short, long = (timed(model.fit, x[:n], patience=0)[1] for n in (10**6, 10**7))
    yield (
        "12 states from 6 symbols: one million steps, and ten million",
        f"{short:.2g} s and {long:.2g} s",
    )


def _corpus(folder):
    X, truth = datasets.make_topics(
        200_000, 50_000, 50, length=100, concentration=1, random_state=1
    )
    scipy.sparse.save_npz(folder / "X.npz", X, compressed=False)
    (topics, seconds), peak = in_new_process(
        _fit_file, "LatentDirichletAllocation", 50, folder / "X.npz", "components_"
    )
    found = np.mean(row_errors(truth.components, topics, "cityblock") < 0.2)
    yield (
        "LDA, 50 topics, 200,000 documents, 50,000 words",
        f"{found:.0%} recovered in {seconds:.3g} s; peak memory {peak / 1e9:.2f} GB",
    )


def _planted_sparse(side):
    """Return 16 terms on random cubes of this side."""
    rng, shape = np.random.default_rng(1), (20_000, 10_000, 5000)
    cubes = [
        np.meshgrid(
            *(rng.choice(n, side, replace=False).astype("i4") for n in shape), indexing="ij"
        )
        for _ in range(16)
    ]
    values = [
        polyad.CP(np.ones(1), list(rng.uniform(0.5, 1.5, (3, side, 1)))).to_tensor()
        for _ in range(16)
    ]
    coords = tuple(np.concatenate([cube[mode].ravel() for cube in cubes]) for mode in range(3))
    return scipy.sparse.coo_array((np.ravel(values), coords), shape)


def _decompose_sparse(side):
    tensor = _planted_sparse(side)
    polyad.decompose(scipy.sparse.coo_array(np.ones((2, 2, 2))), 1)
    return timed(lambda: polyad.decompose(tensor, 16, random_state=0).relative_error, patience=0)


def _sparse(folder):
    from benchmarks.peers import as_sptensor, genten
    from polyad.tensors.sparse import SparseTensor

    rng, tensor = np.random.default_rng(1), _planted_sparse(50)
    scattered = scipy.sparse.coo_array(
        (rng.random(tensor.nnz), tuple(rng.integers(n, size=tensor.nnz) for n in tensor.shape)),
        tensor.shape,
    )
    for name, data in (("in blocks", tensor), ("scattered", scattered)):
        data.sum_duplicates()
        ours, theirs = SparseTensor(data.coords, data.data, data.shape), as_sptensor(data)
        sweep = timed(ours.mttkrps, [rng.random((n, 16)) for n in data.shape], patience=5)[1]
        few, many = (
            timed(lambda n=n, t=theirs: genten(t, 16, 0, maxiters=n, tol=0.0), patience=2)[1]
            for n in (2, 12)
        )
        yield (
            f"Sparse MTTKRP of all modes, 2 million nonzeros {name}",
            f"{1e3 * sweep:.0f} ms; a GenTen sweep takes {100 * (many - few):.0f} ms",
        )
    for side in (50, 108):
        (error, seconds), peak = in_new_process(_decompose_sparse, side)
        yield (
            f"Sparse, rank 16, {16 * side**3 / 1e6:.0f} million nonzeros",
            f"relative error {error:.0e} in {seconds:.2g} s; peak memory {peak / 1e9:.2f} GB",
        )


def _ranks(folder):
    cases = [(d, rank) for d in (10, 20) for rank in range(1, 3 * d // 2 + 1)]
    tensors = [
        datasets.make_tensor((d,) * 3, rank, noise=0.02, random_state=rank)[0] for d, rank in cases
    ]
    right = sum(
        polyad.select_rank(t, random_state=0).rank == rank
        for t, (_, rank) in zip(tensors, cases, strict=True)
    )
    yield (
        "`select_rank` at 2% noise, 10³ and 20³, every rank to 1.5 times the side",
        f"right in {right} of {len(cases)}",
    )


def _table(folder):
    rng = np.random.default_rng(1)
    frame = (
        pd.DataFrame(rng.random((10**6, 6)).round(5))
        .add_prefix("x")
        .assign(answer=rng.choice(["yes", "no"], 10**6))
    )
    frame.to_csv(folder / "X.csv", index=False)
    ours, theirs = (
        timed(read, folder / "X.csv", patience=2)[1] for read in (polyad.io.read_table, pd.read_csv)
    )
    yield (
        "Read a CSV file of a million rows",
        f"{ours:.2g} s, {ours / theirs:.2g} times `pandas.read_csv`",
    )
