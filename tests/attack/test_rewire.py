import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robustgnn.attack import Rewire
from robustgnn.tasks import NodeClassification, with_validation
from robustgnn.threats import Edges, Features
from tests.victims import dense, small


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(1, 60), st.floats(0, 1), st.sampled_from(["train_mask", "val_mask"]), st.booleans()
)
def test_it_cuts_within_classes_and_links_across_them(budget, cut, around, directed):
    data = small()
    p = Rewire(around=around, cut=cut, seed=budget)(data, Edges(budget, directed=directed))
    mask, y = data[around], data.y
    assert mask[p.removed].any(0).all() and (y[p.removed[0]] == y[p.removed[1]]).all()
    assert mask[p.added].all() and (y[p.added[0]] != y[p.added[1]]).all()
    cuttable = (dense(data) > 0) & (y[:, None] == y) & (mask[:, None] | mask)
    most = int(cuttable.sum()) // (1 if directed else 2)
    assert len(p) == budget and p.removed.size(1) == min(round(cut * budget), most)


def test_it_keeps_to_the_limits_and_spends_the_rest_on_the_other_kind():
    data = small()
    p = Rewire(cut=0)(data, Edges(5, mode="remove", per_node=1))
    assert p.removed.size(1) == 5 and len(p.removed.unique()) == 10
    with pytest.raises(TypeError, match="flips edges"):
        Rewire()(data, Features(1))


def test_without_a_val_mask_it_aims_at_the_nodes_that_fit_holds_out():
    data = small()
    del data.val_mask
    held = with_validation(data, NodeClassification()).val_mask
    assert torch.equal(held[Rewire(cut=0)(data, 3).added], torch.ones(2, 3, dtype=torch.bool))
