"""A damaged or oversized file is refused with a ValueError, before it takes any memory."""

import io
import struct
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from torch.testing import assert_close

from robustgnn import _files, datasets

pytestmark = pytest.mark.filterwarnings("ignore")

ARRAYS = {"edge_index": np.array([[0, 1, 2], [1, 2, 0]]), "y": np.array([0, 1, 1])}
MATLAB = {"A": scipy.sparse.csc_array(np.eye(3, k=1)), "y": ARRAYS["y"], "about": "text"}
GIB = 2**30


def damaged(path):
    """Changes each byte in turn, and cuts the file short at every seventh."""
    whole = path.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]
        for content in [flipped, whole[:at]][: 1 + (at % 7 == 0)]:
            path.write_bytes(content)
            yield


@pytest.mark.parametrize(
    "write",
    [
        lambda file: np.savez(file, **ARRAYS),
        lambda file: np.savez_compressed(file, **ARRAYS),
        lambda file: torch.save({k: torch.tensor(v) for k, v in ARRAYS.items()}, file),
    ],
    ids=["npz", "packed npz", "torch"],
)
def test_a_damaged_graph_is_refused_or_reads_the_same(tmp_path, write):
    with (path := tmp_path / "graph").open("wb") as file:
        write(file)
    expected = datasets.read(path).to_dict()
    for _ in damaged(path):
        with suppress(ValueError):
            assert_close(datasets.read(path).to_dict(), expected)


@pytest.mark.parametrize("packed", [False, True])
def test_a_damaged_matlab_file_gives_a_value_error_or_a_sound_graph(tmp_path, packed):
    scipy.io.savemat(path := tmp_path / "graph.mat", MATLAB, do_compression=packed)
    for _ in damaged(path):
        try:
            data = datasets.read(path)
        except ValueError:
            continue
        assert data.validate()


def test_a_damaged_archive_of_ours_is_refused_or_reads_the_same(tmp_path):
    _files.save_archive(
        path := tmp_path / "a", "test", 1, {"n": 3}, a=torch.ones(2), b=torch.eye(2)
    )
    expected = _files.load_archive(path, "test", 1, dict)
    for _ in damaged(path):
        with suppress(ValueError):
            assert_close(_files.load_archive(path, "test", 1, dict), expected)


def test_a_false_shape(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "g.npz", "w") as archive:
        archive.writestr("adj.npy", header.getvalue() + bytes(8))
    with pytest.raises(ValueError, match=r"claims the shape \[100000000000\]"):
        datasets.read(tmp_path / "g.npz")


def test_a_file_that_unpacks_to_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "g.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("adj.npy", np.random.default_rng(0).bytes(5 * 10**6))
        archive.getinfo("adj.npy").file_size = 3 * GIB // 2
    scipy.io.savemat(tmp_path / "g.mat", {})
    packed = zlib.compress(struct.pack("II", 14, 3 * GIB // 2))
    with (tmp_path / "g.mat").open("ab") as file:
        file.write(struct.pack("II", 15, len(packed)) + packed)
    torch.save({"adj": torch.ones(1).expand(3 * 2**13, 2**14)}, tmp_path / "g.pt")
    for name in ("g.npz", "g.mat", "g.pt"):
        with pytest.raises(ValueError, match=r"1\.50 GiB.*1\.00 GiB.*ROBUSTGNN_MAX_GIB"):
            datasets.read(tmp_path / name)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"edge_index": [[0], [10**12]]}, "1,000,000,000,001 nodes would take"),
        ({**ARRAYS, "edge_index": [[0], [10**12]]}, "outside"),
        ({**ARRAYS, "num_nodes": -1}, "negative number of nodes"),
        ({**ARRAYS, "y": [0, 1, 10**12]}, "classes would take"),
        ({"data": [1], "row": [0], "col": [0], "shape": [10**12] * 2}, "would take"),
        ({"data": [], "indices": [], "indptr": [0, 9, 0], "shape": [2, 2]}, "not a valid CSR"),
    ],
)
def test_false_counts(tmp_path, contents, message):
    np.savez(tmp_path / "g.npz", **contents)
    with pytest.raises(ValueError, match=message):
        datasets.read(tmp_path / "g.npz")


def test_large_honest_files_load(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "_ANY_FILE", 2**16)
    for size in (2**12, 2**18):
        _files.save_archive(tmp_path / "a", "test", 1, {}, votes=torch.zeros(size))
        assert_close(
            _files.load_archive(tmp_path / "a", "test", 1, dict)["votes"], torch.zeros(size)
        )
    np.savez_compressed(tmp_path / "g.npz", **ARRAYS, x=np.random.default_rng(0).random((3, 10**5)))
    assert datasets.read(tmp_path / "g.npz").num_features == 10**5
    np.savez_compressed(tmp_path / "g.npz", **ARRAYS, x=np.zeros((3, 10**5)))
    with pytest.raises(ValueError, match="ROBUSTGNN_MAX_GIB"):
        datasets.read(tmp_path / "g.npz")
    monkeypatch.setenv("ROBUSTGNN_MAX_GIB", "0.5")
    assert datasets.read(tmp_path / "g.npz").num_features == 10**5
