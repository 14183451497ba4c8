import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_geometric.nn import GCNConv, SAGEConv

from robustgnn import nn
from tests.helpers import random_graph
from tests.layers import LAYERS

pytestmark = [pytest.mark.compiles, pytest.mark.filterwarnings("ignore")]

TRACERS = {
    "jit": torch.jit.trace,
    "make_fx": lambda layer, args: make_fx(layer)(*args),
    "pre_dispatch": lambda layer, args: make_fx(layer, pre_dispatch=True)(*args),
}
MODELS = {
    "conv": LAYERS["medoid"],
    "purifier": LAYERS["purifier"],
    "stock": lambda: SAGEConv(8, 8, nn.SoftMedoidAggr(reduce="mean")),
    "preprocessed": lambda: nn.Preprocessed(nn.GDC(k=4), GCNConv(8, 8)),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_graph_that_was_seen_is_not_frozen(name, tracer):
    layer, args = MODELS[name](), (torch.randn(9, 8), random_graph()[0])
    before = layer(*args)
    with pytest.raises(RuntimeError, match="tracing"):
        TRACERS[tracer](layer, args)
    assert_close(layer(*args), before)
