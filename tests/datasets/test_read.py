import warnings

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.nn import GIN, GraphSAGE

from robustgnn import datasets, fit
from robustgnn.datasets import ReadWarning, _nodes

pytestmark = pytest.mark.filterwarnings("ignore::robustgnn.datasets.ReadWarning")

ADJ = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0.0]])
EDGES = np.array([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
X = np.arange(12.0).reshape(4, 3)
Y = np.array([0, 1, 1, 0])
IDS = {"idx_train": [0, 1], "idx_val": [2], "idx_test": [3]}
MASKS = {"train_mask": [1, 1, 0, 0], "val_mask": [0, 0, 1, 0], "test_mask": [0, 0, 0, 1]}
WHOLE = {"edge_index": EDGES, "x": X, "y": Y, **{k: np.array(v, bool) for k, v in MASKS.items()}}


def tensors(arrays):
    return {key: torch.as_tensor(value) for key, value in arrays.items()}


WRITERS = {
    "npz": lambda file, arrays: np.savez(file, **arrays),
    "mat": scipy.io.savemat,
    "packed mat": lambda file, arrays: scipy.io.savemat(file, arrays, do_compression=True),
    "tensors": lambda file, arrays: torch.save(tensors(arrays), file),
    "object": lambda file, saved: torch.save(saved, file),
    "scipy": scipy.sparse.save_npz,
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("read") / "graph"

    def read(contents, writer="npz", **options):
        with path.open("wb") as file:
            WRITERS[writer](file, contents)
        return datasets.read(path, **options)

    return read


def assert_whole(data):
    assert {key: value.tolist() for key, value in data} == {k: v.tolist() for k, v in WHOLE.items()}


def weights(data):
    values = data.edge_weight if "edge_weight" in data else torch.ones(data.num_edges)
    return scipy.sparse.coo_array((values, data.edge_index.numpy()), [data.num_nodes] * 2).toarray()


@pytest.mark.parametrize("writer", ["npz", "mat", "packed mat", "tensors"])
@pytest.mark.parametrize(
    "contents",
    [
        WHOLE,
        {"adj": ADJ, "features": X, "labels": Y, **IDS},
        {"edges": EDGES.T.copy(), "node_features": X, "node_labels": Y, **MASKS},
        {"Network": ADJ, "Attributes": X, "Label": np.eye(2)[Y], **MASKS},
    ],
)
def test_a_complete_file_is_read_in_silence(read, contents, writer):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ReadWarning)
        assert_whole(read(contents, writer))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_scipy_matrix_keeps_its_directions_and_weights(read, layout):
    matrix = np.triu(ADJ) * X[:, :1] + np.eye(4, k=-3)
    data = read(scipy.sparse.coo_array(matrix).asformat(layout), "scipy", undirected=False)
    assert weights(data).tolist() == matrix.tolist()


@given(st.integers(1, 8), st.integers(0, 999), st.booleans(), st.booleans())
def test_reverses_and_loops_follow_the_dense_formula(read, count, seed, undirected, loops):
    matrix = np.random.default_rng(seed).choice([0, 0, 1, 2.5], (count, count))
    data = read({"adj": matrix}, undirected=undirected, self_loops=loops)
    expected = np.where(matrix == 0, matrix.T, matrix) if undirected else matrix
    assert np.array_equal(weights(data), expected * (1 if loops else 1 - np.eye(count)))


def test_attributes_follow_their_edges(read):
    contents = {"edges": [[3, 2], [2, 3], [1, 2], [0, 0]], "edge_type": [0, 1, 0, 0]}
    contents |= {"edge_attr": X[:, :1], "edge_weight": [1, 2, 3, 4]}
    data = read(contents, largest_component=True)
    rows = torch.column_stack([*data.edge_index, data.edge_type, data.edge_attr, data.edge_weight])
    one_way = [[2, 1, 0, 0, 1], [1, 2, 1, 3, 2], [0, 1, 0, 6, 3]]
    assert sorted(rows.tolist()) == sorted(one_way + [[b, a, *rest] for a, b, *rest in one_way])
    assert set(read(contents, weights=False).keys()) == {"x", "edge_index", "edge_type"}


def test_every_change_is_named(read):
    contents = {"edges": [[0, 1], [0, 1], [2, 2], [2, 3]], "labels": [0, 1, -1, 1], "colour": X}
    with pytest.warns(ReadWarning) as said:
        read({**contents, "edge_weight": np.ones(4)}, weights=False)
    for words in ("identity", "random", "no reverse", "1 self-loops", "weights", "repeated"):
        assert words in str(said[0].message)
    assert str(said[0].message).endswith("unread: colour.") and said[0].filename == __file__


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_one_of_several_splits(read, turn):
    masks = {key: turn([np.roll(mask, i) for i in range(3)]) for key, mask in MASKS.items()}
    with pytest.warns(ReadWarning, match="3 splits, the first"):
        assert_whole(read({**WHOLE, **masks}))
    assert read({**WHOLE, **masks}, split=2).val_mask.tolist() == [1, 0, 0, 0]
    assert read({**WHOLE, **masks}, split="random").test_mask.sum() == 3
    with pytest.raises(ValueError, match="no split 3"):
        read({**WHOLE, **masks}, split=3)


def test_a_stored_split_is_in_the_files_ids(read):
    contents = {"edge_index": EDGES[:, 2:], "y": [0, 1, 0, -1], "idx_train": [0, 2, 3]}
    with pytest.warns(ReadWarning, match="no val_mask and no test_mask.*taken out of train_mask"):
        assert read(contents, largest_component=True).train_mask.tolist() == [0, 1, 0]


def test_explicit_keys(read):
    contents = {"who": ADJ, "x": -X, "features": X, "labels": Y, **IDS}
    assert_whole(read(contents, keys={"adj": "who", "x": "features"}))
    assert_close(read(contents, keys={"adj": "who", "x": None}).x, torch.eye(4))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"features": X}, {}, r"\['x', 'features'\] could be x.*keys="),
        ({"adj": ADJ}, {}, "could be adj or edge_index"),
        ({"idx_val": [2]}, {}, "could be val_mask"),
        ({"val_mask": np.eye(4, dtype=bool)}, {}, "rows or the columns"),
        ({"val_mask": np.ones(5, bool)}, {}, "4 nodes, but 'val_mask'"),
        ({"val_mask": np.ones((2, 4)), "test_mask": np.ones((3, 4))}, {}, "as many splits"),
        ({"val_mask": [4]}, {}, "val split has node 4"),
        ({"edge_index": EDGES + 1}, {}, "node 4, outside"),
        ({"edge_index": EDGES / 2}, {}, "whole numbers"),
        ({"edge_weight": [1, 2]}, {}, "each of the 6 edges"),
        ({"num_nodes": 5}, {}, "5 nodes, but features"),
        ({}, {"keys": {"x": "feats"}}, "no key 'feats'"),
        ({}, {"keys": {"features": "x"}}, "roles"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(read, change, options, message):
    with pytest.raises(ValueError, match=message):
        read({**WHOLE, **change}, **options)


def test_matlab_counts_from_one(read):
    contents = {"network": scipy.sparse.csc_array(ADJ), "X": X, "gnd": Y + 1.0, "about": "text"}
    contents |= {key: np.array(ids) + 1.0 for key, ids in IDS.items()}
    with pytest.warns(ReadWarning, match="classes.*from 1.*ids count from 1.*unread: about"):
        assert_whole(read(contents, "mat"))
    with pytest.raises(ValueError, match="first_id="):
        read({"edges": EDGES.T + 1}, "mat")
    assert weights(read({"edges": EDGES.T + 1}, "mat", first_id=1)).tolist() == ADJ.tolist()


def test_facebook100(read):
    info = np.ones((4, 7), np.uint16)
    info[:, 1], info[:, 5] = [2, 1, 0, 2], [2008, 2005, 2008, 2008]
    data = read({"A": scipy.sparse.csc_array(ADJ), "local_info": info}, "packed mat")
    assert data.y.tolist() == [1, 0, -1, 1]
    assert data.x[:2].tolist() == [[1, 1, 1, 1, 0, 1, 1], [1, 1, 1, 1, 1, 0, 1]]


def test_matlab_7_3(tmp_path):
    (tmp_path / "g.mat").write_bytes(b"MATLAB 7.0 MAT-file".ljust(512) + b"\x89HDF")
    with pytest.raises(ValueError, match=r"v7\.3.*'-v7'"):
        datasets.read(tmp_path / "g.mat")


def test_a_saved_data_comes_back_as_it_was(read, tmp_path):
    saved = Data(**tensors(WHOLE), pos=torch.rand(4, 2), name="mine")
    saved.edge_index = torch.tensor([[3, 0, 1], [0, 0, 3]])
    saved.update({"edge_attr": torch.arange(3), "edge_time": torch.tensor([7, 8, 9])})
    with pytest.warns(ReadWarning, match="stays directed: 2 edges"):
        found = read(saved, "object")
    InMemoryDataset.save([saved], str(tmp_path / "data.pt"))
    for data in (found, datasets.read(tmp_path / "data.pt")):
        assert data.name == "mine" and set(data.keys()) == set(saved.keys())
        assert all(assert_close(data[k], v) is None for k, v in saved if k != "name")
    changed = read(saved, "object", undirected=True, largest_component=True)
    assert changed.edge_time.tolist() == [7, 8, 9, 7, 9]
    assert_close(changed.pos, saved.pos[[0, 1, 3]])


def test_adj_t_is_transposed(read):
    data = read(Data(adj_t=torch.eye(3).roll(1, 0).to_sparse_csr(), num_nodes=3), "object")
    assert data.edge_index.tolist() == [[0, 1, 2], [1, 2, 0]]


def test_a_saved_hetero_data(read):
    masks = {key: torch.tensor([mask, mask[::-1]]).bool().t() for key, mask in MASKS.items()}
    saved = HeteroData(user={"y": torch.tensor(Y), "num_nodes": 4, **masks}, shop={"num_nodes": 9})
    saved["user", "rates", "shop"].update(tensors({"edge_index": EDGES, "edge_attr": EDGES.T}))
    data = read(saved, "object", split=1)
    assert data["user"].train_mask.tolist() == [0, 0, 1, 1]
    assert_close(data["user"].x, torch.eye(4))
    assert_close(data["rates"].to_dict(), saved["rates"].to_dict())
    saved["shop"].num_nodes = 2
    with pytest.raises(ValueError, match="larger destination indices"):
        read(saved, "object")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_other_objects_are_never_unpickled(read):
    with torch.serialization.safe_globals([Data]):
        with pytest.raises(ValueError, match="never unpickled"):
            read(Data(**tensors(WHOLE), trap=Trap()), "object")
        assert Data in torch.serialization.get_safe_globals()


@pytest.mark.parametrize("model", [GraphSAGE, GIN])
def test_stock_models_learn_a_graph_without_features(read, model):
    torch.manual_seed(0)
    graph = datasets.synthetic(60, 1.0, num_classes=2)
    data = read({"edge_index": graph.edge_index, "y": graph.y}, split=(0.5, 0.5, 0))
    assert fit(model(60, 16, 2, 2), data, epochs=40).val_accuracy > 0.8


def test_large_features_stay_sparse(read, monkeypatch):
    monkeypatch.setattr(_nodes, "MAX_DENSE_IDENTITY", 3)
    monkeypatch.setattr(_nodes, "MAX_DENSE_FEATURES", 11)
    with pytest.warns(ReadWarning, match="GraphSAGE.*give the graph features"):
        assert_close(read({"adj": ADJ}).x, torch.eye(4).to_sparse())
    with pytest.warns(ReadWarning, match="stays sparse"):
        data = read({"adj": ADJ, "x": scipy.sparse.csc_array(X)}, "mat")
    assert_close(data.x, torch.tensor(X).float().to_sparse())
