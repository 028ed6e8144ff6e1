"""Binary formats as their own documentation describes them, and files that are damaged."""

import io
import os
import struct
import subprocess
import sys
import tracemalloc

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile

import polyad
from polyad import PolyadWarning
from polyad.io import read_audio, read_documents, read_tensor

CUBE = np.arange(24.0).reshape(2, 3, 4)


def write_netcdf(path, kind, version="NETCDF4", units=None, **attributes):
    """Write a variable of three slices, of which the last is never written."""
    with netCDF4.Dataset(path, "w", format=version) as file:
        for name, length in zip("tij", (3, 3, 4), strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("x", kind, ("t", "i", "j"))
        variable.setncatts(attributes)
        variable[:2] = CUBE
        times = file.createVariable("t", "f8", ("t",))
        times.units, times[:] = units or "days since 2020-01-01", [0, 1, 2]
    return path


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("f4", {}),
        ("i4", {"missing_value": np.int32(5)}),
        ("f8", {"valid_min": 2.0}),
        ("f4", {"valid_range": np.float32([1, 20])}),
        ("i2", {"scale_factor": 0.5, "add_offset": 3.0, "valid_max": np.int16(30)}),
    ],
)
def test_netcdf_has_the_gaps_that_its_own_library_finds(tmp_path, version, kind, attributes):
    path = write_netcdf(tmp_path / "t.nc", kind, version, **attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["x"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[2]).all()
    np.testing.assert_array_equal(read_tensor(path).data, expected)


def test_netcdf_times_are_dates_only_if_their_units_allow(tmp_path):
    dated = read_tensor(write_netcdf(tmp_path / "a.nc", "f4"))
    assert dated.axes[0].labels[1] == np.datetime64("2020-01-02")
    counted = read_tensor(write_netcdf(tmp_path / "b.nc", "f4", units="hours since feeding"))
    assert counted.axes[0].labels.tolist() == [0, 1, 2]


def test_plain_hdf5_has_no_default_fill_value(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["x"] = np.full((2, 2, 2), 65535, "u2")
    assert (read_tensor(tmp_path / "t.h5").data == 65535).all()


def write_object(path, kind, version):
    """Write a matrix, and a reference to an object of a `classdef` class."""
    link = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
    if version == "7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            file["y"], file["scans"] = CUBE[0].T, link
            file["scans"].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)
        path.write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM" + path.read_bytes()[128:])
        return

    def element(code, data):
        return struct.pack("<II", code, len(data)) + data + bytes(-len(data) % 8)

    scipy.io.savemat(inner := io.BytesIO(), {"x": link})
    scipy.io.savemat(path, {"y": CUBE[0]})
    with open(path, "ab") as file:
        for names in (("scans", "MCOS", kind), ("title", "MCOS", "string")):
            head = element(6, struct.pack("<II", 17, 0))
            head += b"".join(element(1, name.encode()) for name in names)
            file.write(element(14, head + inner.getvalue()[128:]))


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_matlab_object_that_cannot_be_read_is_named(tmp_path, version):
    write_object(path := tmp_path / "t.mat", "dataset", version)
    with pytest.raises(ValueError, match=r"'scans' is a dataset object.*scans\.data"):
        read_tensor(path)
    np.testing.assert_array_equal(read_tensor(path, key="y"), CUBE[0])
    write_object(path, "datetime", version)
    with pytest.warns(PolyadWarning, match="left out 'scans'"):
        np.testing.assert_array_equal(read_tensor(path), CUBE[0])


def test_a_10x_folder_gives_one_type_of_feature(tmp_path):
    scipy.io.mmwrite(tmp_path / "matrix.mtx", scipy.sparse.coo_array([[1, 0], [80, 90], [0, 2]]))
    (tmp_path / "barcodes.tsv").write_text("A-1\nC-1\n")
    (tmp_path / "features.tsv").write_text(
        "E1\tCD4\tGene Expression\nA1\tCD4\tAntibody Capture\nE2\tCD8\tGene Expression\n"
    )
    with pytest.warns(PolyadWarning, match="'Antibody Capture'; --key"):
        counts, words = read_documents(tmp_path)
    assert (counts.toarray().tolist(), words.tolist()) == ([[1, 0], [0, 2]], ["CD4", "CD8"])
    assert read_documents(tmp_path, key="Antibody Capture")[0].toarray().tolist() == [[80], [90]]


def test_a_streamed_wav_file_is_read_to_its_end_in_little_memory(tmp_path):
    sound = np.arange(600, dtype="i2").reshape(200, 3)
    scipy.io.wavfile.write(path := tmp_path / "s.wav", 8000, sound)
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    tracemalloc.start()
    samples, peak = read_audio(path)[0], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7 and np.array_equal(samples * 2**15, sound)


def test_any_damage_to_a_zip_directory_is_harmless_or_named(tmp_path):
    polyad.save(polyad.CP(np.ones(1), [np.ones((2, 1))] * 3), path := tmp_path / "m.npz")
    content = path.read_bytes()
    for place in range(content.rindex(b"PK\1\2"), len(content)):
        for bit in (1, 128):
            path.write_bytes(content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :])
            try:
                assert polyad.load(path).rank == 1
            except ValueError as error:
                assert str(error).startswith(str(path))


def test_a_damaged_cache_of_compiled_loops_is_written_anew(tmp_path):
    (tmp_path / "loop.py").write_text(
        "import pathlib\n"
        "from polyad.runtime.kernels import kernel\n"
        "def double(x): return 2 * x\n"
        "for pattern in ('*.nbi', '*.nbc', 'none'):\n"
        "    loop = kernel()(double)\n"
        "    print(loop(3), len(loop.stats.cache_hits))\n"
        "    for path in pathlib.Path().rglob(pattern): path.write_bytes(path.read_bytes()[:30])\n"
        "loop = kernel()(double)\n"
        "print(loop(3), len(loop.stats.cache_hits))\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "loop.py"], cwd=tmp_path, env=environment)
    assert printed.split() == [b"6", b"0"] * 3 + [b"6", b"1"]
