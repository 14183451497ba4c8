import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from robustgnn.datasets import read_npz

pytestmark = pytest.mark.filterwarnings("ignore::robustgnn.datasets.ReadWarning")

ADJ = np.array([[1, 0, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1], [0, 0, 1, 0]])
X = np.arange(8.0).reshape(4, 2)


def keys(prefix, matrix):
    return {
        prefix + k: getattr(csr_array(matrix), k) for k in ("data", "indices", "indptr", "shape")
    }


@pytest.fixture
def read(tmp_path):
    def read(contents, **options):
        np.savez(tmp_path / "graph.npz", **contents)
        return read_npz(tmp_path / "graph.npz", **options)

    return read


@pytest.mark.parametrize("style", ["_", "_matrix."])
@pytest.mark.parametrize(
    "labels",
    [[1, 0, 1, 2], [1.0, 0, 1, 2], [[1], [0], [1], [2]], list("babc"), np.eye(3)[[1, 0, 1, 2]]],
)
def test_key_styles_and_labels(read, style, labels):
    data = read(
        {**keys("adj" + style, ADJ), **keys("attr" + style, X), "labels": labels, "names": {}}
    )
    assert data.edge_index.tolist() == [[1, 2, 2, 3], [2, 1, 3, 2]]
    assert data.x.tolist() == X.tolist() and data.y.tolist() == [1, 0, 1, 2]


def test_options_and_dense_features(read):
    contents = {**keys("adj_", ADJ), "attr_matrix": X, "labels": [0, 1, -1, 1]}
    data = read(contents, undirected=False, largest_component=True)
    assert data.edge_index.tolist() == [[0, 1, 2], [1, 2, 1]] and data.x.tolist() == X[1:].tolist()
    assert (data.train_mask | data.val_mask | data.test_mask).tolist() == [True, False, True]


def test_without_features_or_labels(read):
    data = read(keys("adj_", ADJ))
    assert torch.equal(data.x.to_dense(), torch.eye(4)) and "y" not in data


def test_it_uses_the_files_split_unless_given_a_seed(read):
    split = {"idx_train": [3], "idx_val": [1], "idx_test": [0, 2]}
    contents = {**keys("adj_", ADJ), "features": X, "labels": [0, 1, 0, 1], **split}
    data = read(contents)
    assert data.x.tolist() == X.tolist() and data.train_mask.tolist() == [0, 0, 0, 1]
    assert "edge_weight" not in data and read(contents, split=7).test_mask.sum() == 3
    assert read({**contents, **keys("attr_", -X)}).x.tolist() == (-X).tolist()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.array([Trap()] * 4)}, "'labels'.*pickled"),
        ({"adj_indices": [0, 9, 3, 2]}, "not a valid CSR"),
        ({"adj_shape": [4, 5]}, "square"),
        ({"attr_data": [1]}, "'attr_indices' is missing"),
        ({"attr_matrix": X[:3]}, "4 nodes, but features"),
        ({"attr_matrix": X * np.nan}, "finite"),
        ({"labels": [0, 0.5, 1, 1]}, "got 0.5"),
        ({"labels": np.ones((4, 2))}, "one class"),
    ],
)
def test_a_bad_file_is_named(read, change, message):
    with pytest.raises(ValueError, match=f"graph.npz.*{message}"):
        read({**keys("adj_", ADJ), **change})


def test_another_kind_of_file(read, tmp_path):
    with pytest.raises(ValueError, match=r"it has \['edges'\]"):
        read({"edges": ADJ})
    (tmp_path / "graph.npz").write_text("0 1")
    with pytest.raises(ValueError, match=r"not an \.npz"):
        read_npz(tmp_path / "graph.npz")
