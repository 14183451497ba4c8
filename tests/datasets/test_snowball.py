import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from robustgnn.datasets import snowball
from tests.helpers import edges
from tests.victims import dense, small


@given(st.integers(1, 70), st.floats(0.01, 1), st.integers(0, 100))
def test_the_sample_is_a_connected_induced_subgraph(count, ratio, seed):
    data = small()
    sample = snowball(data, count, ratio, seed=seed)
    assert (
        len(sample.n_id.unique()) == count and connected_components(dense(sample).numpy())[0] == 1
    )
    assert torch.equal(dense(sample), dense(data)[sample.n_id][:, sample.n_id])
    assert torch.equal(sample.x, data.x[sample.n_id])


def test_it_stays_in_the_largest_component():
    data = Data(edge_index=edges("0-1, 2>3, 3>4"), num_nodes=5)
    assert snowball(data, 3).n_id.tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="largest component has 3"):
        snowball(data, 4)
