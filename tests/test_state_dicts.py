"""Saved ``state_dict``s must keep loading. Changing a name or shape here needs a migration."""

import json
from pathlib import Path

import pytest
import torch
from torch_geometric.nn import GATConv, GATv2Conv, GINConv

from robustgnn import models, nn
from tests import hetero
from tests.layers import LAYERS

MODULES = {
    **{f"layer:{name}": make for name, make in LAYERS.items()},
    **{f"model:{name}": lambda name=name: models.create(name, 8, 3) for name in models.names()},
    **{
        f"hetero:{name}": lambda name=name: hetero.create(name, hidden_channels=8)
        for name in models.names(True)
    },
    **{f"model:robust/{n}": lambda: models.create("robust", 8, 3) for n in ("gcn", "graphsage")},
    "gat": lambda: nn.separate_ego(GATConv(8, 4), learn_alpha=True),
    "gatv2": lambda: nn.separate_ego(GATv2Conv(8, 4)),
    "gin": lambda: nn.separate_ego(GINConv(torch.nn.Linear(8, 4))),
    "preprocessed": lambda: nn.Preprocessed(nn.GDC(), LAYERS["mean"]()),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_released_state_dict_loads_whole(name):
    released = json.loads(Path(__file__).with_name("state_dicts.json").read_bytes())[name]
    state, module = {key: torch.randn(shape) for key, shape in released.items()}, MODULES[name]()
    module.load_state_dict(state)
    for key, value in module.state_dict().items():
        assert torch.equal(value, state.pop(key).to(value.dtype))
    assert not state
