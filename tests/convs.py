"""How to build and call each of PyG's convs, and some that a user might write."""

import inspect
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch.nn import Linear
from torch_geometric import utils
from torch_geometric.data import Data

from robustgnn import nn

N, C = 9, 4


def graph(seed=0):
    """Directed, with copies and loops of both weights. All edges at node 0 weigh 0."""
    torch.manual_seed(seed)
    fixed = torch.tensor([[1, 2, 0, 3, 3, 4, 8, 6, 6], [0, 0, 1, 4, 4, 4, 8, 6, 6]])
    edges = torch.cat([fixed, torch.randint(1, N, (2, 40))], 1)
    weight = torch.cat([torch.tensor([0, 0, 0, 0, 1, 0, 1, 1, 0]), torch.rand(40) < 0.6]).double()
    size = len(weight)
    data = Data(x=torch.randn(N, C), edge_index=edges, pos=torch.randn(N, 3))
    data.edge_attr = torch.rand(size, C)
    data.edge_type = torch.arange(size) % 2
    return data, weight


def call(conv, data, **more):
    inner = getattr(conv, "conv", conv)  # of a wrapper
    x = data.x.unsqueeze(1) if isinstance(inner, pyg.DNAConv) else data.x
    known = {**data.to_dict(), "x": x, "x_0": x, "normal": data.pos.flip(1)}
    known["node_type"] = torch.arange(N) % 2
    known["pos_edge_index"] = known["hyperedge_index"] = data.edge_index
    if isinstance(inner, pyg.SignedConv):
        known["neg_edge_index"] = data.edge_index.flip(0)
    if getattr(conv, "edge_dim", C) is None and not isinstance(inner, pyg.GINEConv):
        del known["edge_attr"]
    names = inspect.signature(conv.forward).parameters
    return conv(**{name: known[name] for name in names if name in known}, **more)


class Attends(pyg.MessagePassing):
    """A user's layer with a softmax."""

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index):
        return utils.softmax((x_i * x_j).sum(1, keepdim=True), index) * x_j


class Normalises(pyg.MessagePassing):
    """A user's layer with degrees, as in PyG's tutorial."""

    def forward(self, x, edges):
        row, col = edges
        scale = utils.degree(col, len(x), x.dtype) ** -0.5
        scale[scale == float("inf")] = 0
        return self.propagate(edges, x=x, norm=scale[row] * scale[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


class Groups(pyg.MessagePassing):
    """A user's layer that computes an index of its own."""

    def forward(self, x, edge_index, edge_type):
        source, target = edge_index
        sent = x.index_select(dim=0, index=source)
        shares = utils.softmax(sent, (torch.arange(N) // 2)[target] * 2 + edge_type)
        out = torch.zeros_like(x).index_add(0, index=target, source=shares * sent)
        return out * (1 + target.bincount(minlength=N).unsqueeze(1))


class Nests(pyg.MessagePassing):
    """A user's layer with others inside."""

    def __init__(self):
        super().__init__("mean")
        self.own, self.stock = Normalises(), pyg.GCNConv(C, C)

    def forward(self, x, edge_index):
        x = self.own(x, edge_index.flip(0)) + self.stock(x, edge_index)
        return self.propagate(torch.from_numpy(edge_index.numpy()), x=x)


ARGUMENTS = {
    **dict.fromkeys(["in_channels", "out_channels", "channels", "edge_dim", "dim"], C),
    **dict.fromkeys(["K", "num_layers", "num_relations", "kernel_size", "hidden_channels"], 2),
    **dict.fromkeys(["num_node_types", "num_edge_types"], 2),
    **dict.fromkeys(["edge_type_emb_dim", "edge_attr_emb_dim"], 2),
    "alpha": 0.3,
    "first_aggr": True,
    "aggregators": ["sum", "mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation", "linear", "inverse_linear"],
    "deg": torch.tensor([1, 3, 2]),
}


def stock(name):
    cls = getattr(pyg.conv, name)
    parameters = inspect.signature(cls.__init__).parameters.items()
    return cls(
        **{n: ARGUMENTS[n] for n, p in parameters if n in ARGUMENTS and p.default is p.empty}
    )


OUT_OF_SCOPE = {
    "the base class": ["MessagePassing"],
    "builds its own graph": ["GravNetConv", "DynamicEdgeConv", "XConv"],
    "needs another package": [
        *("CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv"),
        *("FusedGATConv", "SplineConv", "PANConv"),
    ],
    "takes a dict of graphs": ["HGTConv", "HANConv", "HeteroConv"],
    "needs four edges at each node": ["MeshCNNConv"],
    "hashes colours": ["WLConv"],
}
CONVS = {
    name: partial(stock, name)
    for name in pyg.conv.__all__
    if not any(name in names for names in OUT_OF_SCOPE.values())
} | {
    "GINConv": lambda: pyg.GINConv(Linear(C, C)),
    "GINEConv": lambda: pyg.GINEConv(Linear(C, C)),
    "NNConv": lambda: pyg.NNConv(C, C, Linear(C, C * C)),
    "ECConv": lambda: pyg.conv.ECConv(C, C, Linear(C, C * C), aggr="mean"),
    "CGConv": lambda: pyg.CGConv(C, C),
    "EdgeConv": lambda: pyg.EdgeConv(Linear(2 * C, C)),
    "PNAConv": lambda: pyg.PNAConv(
        C, C, *(ARGUMENTS[name] for name in ("aggregators", "scalers", "deg")), edge_dim=C
    ),
    "EGConv": lambda: pyg.EGConv(C, 8, ["symnorm", "mean", "max", "std"]),
    "GeneralConv": lambda: pyg.GeneralConv(C, C, C, attention=True, heads=2),
    "PointGNNConv": lambda: pyg.PointGNNConv(Linear(C, 3), Linear(C + 3, C), Linear(C, C)),
    "GPSConv": lambda: pyg.GPSConv(C, pyg.GATConv(C, C)),
    "DirGNNConv": lambda: pyg.DirGNNConv(pyg.SAGEConv(C, C)),
    "gcn-improved": lambda: pyg.GCNConv(C, C, improved=True),
    "gcn-no-loops": lambda: pyg.GCNConv(C, C, add_self_loops=False),
    "gcn-backwards": lambda: pyg.GCNConv(C, C, flow="target_to_source"),
    "cheb-rw": lambda: pyg.ChebConv(C, C, 3, "rw"),
    "graph-mean": lambda: pyg.GraphConv(C, C, "mean"),
    "gat-attributes": lambda: pyg.GATConv(C, C, 2, edge_dim=C),
    "gatv2-attributes": lambda: pyg.GATv2Conv(C, C, 2, edge_dim=C, fill_value="max"),
    "transformer-beta": lambda: pyg.TransformerConv(C, C, 2, beta=True, edge_dim=C),
    "rgat-within": lambda: pyg.RGATConv(
        C, C, 2, mod="f-scaled", attention_mechanism="within-relation"
    ),
    "film-typed": lambda: pyg.FiLMConv(C, C, 2),
    "gen-power": lambda: pyg.GENConv(C, C, "powermean", p=2.0),
    "sage-several": lambda: pyg.SAGEConv(C, C, ["mean", "max", "std", "mul"]),
    "sage-quantile": lambda: pyg.SAGEConv(C, C, pyg.aggr.QuantileAggregation(0.0)),
    "sage-projected": lambda: pyg.SAGEConv(C, C, project=True),
    "sage-variance": lambda: pyg.SAGEConv(C, C, "variance_preserving"),
    "sage-medoid": lambda: pyg.SAGEConv(C, C, nn.SoftMedoidAggr(reduce="mean")),
    "gat-median": lambda: pyg.GATConv(C, C, aggr=nn.SoftMedianAggr(reduce="sum")),
    "ego": lambda: nn.EgoNeighborSeparateConv(C, C),
    "separated-gcn": lambda: nn.separate_ego(pyg.GCNConv(C, C)),
    "separated-gat": lambda: nn.separate_ego(pyg.GATConv(C, C)),
    "separated-gin": lambda: nn.separate_ego(pyg.GINConv(Linear(C, C))),
    "separated-sg": lambda: nn.separate_ego(pyg.SGConv(C, C, 2)),
    "separated-cluster": lambda: nn.separate_ego(pyg.ClusterGCNConv(C, C)),
    "separated-rgcn": lambda: nn.separate_ego(pyg.RGCNConv(C, C, 2)),
    "separated-transformer": lambda: nn.separate_ego(pyg.TransformerConv(C, C, edge_dim=C)),
    "separated-signed": lambda: nn.separate_ego(stock("SignedConv")),
    "separated-nests": lambda: nn.separate_ego(Nests()),
    "attends": Attends,
    "groups": Groups,
    "nests": Nests,
}
