import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCN, GraphSAGE

from robustgnn import datasets, fit
from robustgnn.nn import GDC, PurifyMetapathAttention
from robustgnn.training import NodeTask


@pytest.fixture
def data():
    return datasets.synthetic(300, num_classes=3, num_features=12)


def test_it_keeps_the_best_validation_epoch(data):
    model = GCN(-1, 16, 2, 3, dropout=0.5)
    result = fit(model, data, patience=10)
    assert (
        result.val_accuracy
        == max(result.val_accuracies)
        == NodeTask(model, data).accuracy("val_mask")
    )
    assert len(result.train_losses) == result.best_epoch + 11
    assert NodeTask(model, data).accuracy() > 0.85


def test_the_first_step_is_adam_on_the_training_nodes(data):
    model = GCN(12, 16, 2, 3)
    twin = copy.deepcopy(model)
    fit(model, data, epochs=1)
    optimizer = torch.optim.Adam(twin.parameters(), 0.01, weight_decay=5e-4)
    logits = twin(data.x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
    optimizer.step()
    assert_close(model.state_dict(), twin.state_dict())


def test_it_is_seeded_blind_to_test_labels_and_leaves_state_alone(data):
    first, hidden = GCN(12, 16, 2, 3, dropout=0.5), data.clone()
    first.dropout.eval()
    second, third, state = copy.deepcopy(first), copy.deepcopy(first), torch.get_rng_state()
    hidden.y[data.test_mask] = 99
    runs = (
        fit(first, data, epochs=5),
        fit(second, hidden, epochs=5),
        fit(third, data, epochs=5, seed=1),
    )
    assert runs[0] == runs[1] != runs[2]
    assert first.training and not first.dropout.training
    assert torch.equal(torch.get_rng_state(), state)


def test_weights_are_passed_or_refused(data):
    weighted, model = GDC(k=8)(data), GCN(12, 16, 2, 3)
    assert_close(
        NodeTask(model, weighted).logits(), model(data.x, weighted.edge_index, weighted.edge_weight)
    )
    with pytest.raises(TypeError, match="takes no 'edge_weight'"):
        fit(GraphSAGE(12, 16, 2, 3), weighted)


def test_heterogeneous_data(data):
    hetero, link = HeteroData(), ("n", "to", "n")
    hetero["n"].update({key: value for key, value in data if key != "edge_index"})
    hetero[link].edge_index = data.edge_index
    model = PurifyMetapathAttention(-1, 3, [[link], [link, link]], 10)
    fit(model, hetero, epochs=60)
    assert NodeTask(model, hetero).accuracy() > 0.7


def test_a_model_may_take_its_own_steps(data):
    model = GCN(12, 16, 2, 3)
    model.training_step = lambda data, optimizer: 0.25
    assert fit(model, data, epochs=2).train_losses == [0.25, 0.25]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_mask": None}, "'train_mask'"),
        ({"train_mask": torch.zeros(300, dtype=torch.bool)}, "selects no node"),
        ({"train_mask": torch.arange(5)}, "boolean mask"),
        ({"y": torch.ones(300)}, "integer class"),
        ({"y": torch.full((300,), -1)}, "label -1"),
        ({"y": torch.full((300,), 7)}, r"shape \[300, 8\]"),
        ({"x": torch.full((300, 12), torch.nan)}, "loss is nan"),
    ],
)
def test_bad_data_is_named_and_the_weights_survive(data, change, message):
    model = GCN(12, 16, 2, 3)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((ValueError, FloatingPointError), match=message):
        fit(model, data.update(change))
    assert_close(model.state_dict(), before)


def test_another_frameworks_training_step_is_not_our_hook(data):
    class Lightning(GCN):
        def training_step(self, batch, batch_idx):
            raise NotImplementedError

    class Unclear(GCN):
        def training_step(self, batch, i):
            return self(batch.x, batch.edge_index).sum()

    assert fit(Lightning(12, 16, 2, 3), data, epochs=30).val_accuracy > 0.8
    with pytest.raises(TypeError, match=r"training_step\(batch, i\) took no step"):
        fit(Unclear(12, 16, 2, 3), data)


def test_without_a_val_mask_part_of_the_training_nodes_validates(data):
    class Watched(GCN):
        def before_first_epoch(self, data, optimizer):
            self.masks = data.train_mask, data.val_mask

    del data.val_mask
    fit(model := Watched(12, 16, 2, 3), data, epochs=2)
    train, val = model.masks
    assert torch.equal(train ^ val, data.train_mask) and "val_mask" not in data
    assert (data.y[val].bincount() - data.y[data.train_mask].bincount() / 4).abs().max() < 1
