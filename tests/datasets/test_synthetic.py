import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.utils import homophily

from robustgnn.datasets import synthetic


@given(st.integers(50, 400), st.floats(0, 1), st.integers(0, 99))
def test_size_and_homophily_are_as_asked(count, ratio, seed):
    data = synthetic(count, ratio, degree=4, seed=seed)
    assert (data.num_nodes, data.num_edges) == (count, 4 * count)
    assert data.is_undirected() and data.is_coalesced() and not data.has_self_loops()
    assert homophily(data.edge_index, data.y) == pytest.approx(ratio, abs=0.3 / count)


def test_it_depends_on_the_seed_alone():
    assert_close(synthetic(99, seed=3).to_dict(), synthetic(99, seed=3).to_dict())
    assert not torch.equal(synthetic(99, seed=3).edge_index, synthetic(99, seed=4).edge_index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 40}, "only 225 such pairs"),
        ({"homophily": 2}, "'homophily'"),
        ({"split": (0.5, 0.5, 0.5)}, "sum to 1"),
        ({"split": {"train": [0], "val": [0], "test": []}}, "Node 0 is in both"),
        ({"split": {"train": [50], "val": [], "test": []}}, "node 50"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        synthetic(50, **options)
