"""For the sweep: each layer's forward and backward pass, and its peers'."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import peers
import torch
from harness import Job, Jobs, training_step
from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import degree, scatter, softmax, to_torch_csr_tensor

from robustgnn import nn, ops
from robustgnn.graph import prepare

MOST = 2.5e8
"""A call is left out if it would hold a tensor of more numbers."""
Form = Callable[[Tensor], Any]


def step(data: Data, module: Module, call: Any = None, form: Form = lambda edges: edges) -> Job:
    """A batch is new at each step, as from a loader. A whole graph is converted once."""
    x, call = data.x.detach().requires_grad_(), call or module
    seen = form(data.edge_index.clone()) if data.batch is None else None
    return training_step(
        lambda: call(x, form(data.edge_index.clone()) if seen is None else seen),
        [x, *module.parameters()],
    )


def messages_fit(data: Data) -> bool:
    return data.num_edges * data.num_features <= MOST


def stock(data: Data, conv: Module, with_ego: Module | None = None) -> Jobs:
    """PyG's layer on ``edge_index`` and on ``adj_t``, mixed with an ego term if one is given."""

    def call(x: Tensor, graph: Any) -> Tensor:
        return conv(x, graph) if with_ego is None else conv(x, graph).lerp(with_ego(x), 0.7)

    name, both = f"`{type(conv).__name__}`", torch.nn.ModuleList([conv, with_ego])
    jobs = {name: step(data, both, call)} if messages_fit(data) else {}
    if not isinstance(conv, pyg.GATConv):  # which lists the edges of an adj_t
        form = partial(to_torch_csr_tensor, size=data.num_nodes)
        jobs[f"{name} on `adj_t`"] = step(data, both, call, form)
    return jobs


def ego(data: Data) -> Jobs:
    w = data.num_features
    return {"ours": step(data, nn.EgoNeighborSeparateConv(w, w)), **stock(data, pyg.SAGEConv(w, w))}


def separated(make: Callable[[int], Module], data: Data) -> Jobs:
    w = data.num_features
    return {"ours": step(data, nn.separate_ego(make(w))), **stock(data, make(w), Linear(w, w))}


def robust(formula: Any, make: Callable[[int], Module], data: Data, k: int | None = None) -> Jobs:
    """The peer does the layer's linear maps and the plain formula, padded by degree class."""
    w, sizes = data.num_features, degree(data.edge_index[1]).double().clamp(max=k or torch.inf)
    layer, pairs = make(w), sizes.square().sum() * (formula is peers.soft_medoid)
    if pairs > 2e9 or (isinstance(layer, pyg.SAGEConv) and not messages_fit(data)):
        return {}
    maps = torch.nn.ModuleList(Linear(w, w) for p in layer.parameters() if p.dim() == 2)

    def plain(x: Tensor, groups: list[peers.Group]) -> Tensor:
        out = peers.in_groups(formula, maps[0](x), groups, False)
        return out + maps[1](x) if len(maps) > 1 else out

    def form(edges: Tensor) -> list[peers.Group]:
        return peers.padded_by_degree(prepare(edges, None, data.num_nodes).normalized("row"))

    jobs = {"ours": step(data, layer)}
    if not k and max(pairs, sizes.sum() * w) <= MOST / 4:
        jobs["plain PyTorch"] = step(data, maps, plain, form)
    return jobs


def guard(data: Data) -> Jobs:
    """With the weighted sum that follows it."""
    layer = nn.GuardAttention()

    def plain(x: Tensor, edges: Tensor) -> Tensor:
        (source, target), unit = edges, torch.nn.functional.normalize(x.detach())
        cosine = (unit.index_select(0, source) * unit.index_select(0, target)).sum(1)
        kept = (cosine >= 0.1).float()
        count, total = (scatter(v, target, 0, len(x)) for v in (kept, kept * cosine))
        weight = kept * cosine * (count / (count + 1) / total.clamp(min=1e-9))[target]
        messages = x.index_select(0, source) * weight.unsqueeze(1)
        return scatter(messages, target, 0, len(x)) + x / (count + 1).unsqueeze(1)

    jobs = {"ours": step(data, layer, lambda x, edges: ops.weighted_sum(x, layer(x, edges)))}
    return jobs | ({"plain PyTorch": step(data, layer, plain)} if messages_fit(data) else {})


def beliefs(data: Data) -> Jobs:
    layer = nn.BeliefPropagation(data.num_features)

    def plain(x: Tensor, adj: Tensor) -> Tensor:
        strength, damping, sharpness = layer.weight
        scale, z = 4 * strength * (1 + adj.crow_indices().diff()) ** -damping.sigmoid(), x
        for _ in range(layer.steps):
            votes = (z * sharpness.exp()).softmax(1) - layer.shares
            z = x.addcmul(torch.sparse.mm(adj, votes), scale.unsqueeze(1))
        return z

    form = partial(to_torch_csr_tensor, size=data.num_nodes)
    return {"ours": step(data, layer), "plain PyTorch": step(data, layer, plain, form)}


def purifier(data: Data) -> Jobs:
    """On one score for each edge."""
    layer = nn.Purifier(5)

    def plain(score: Tensor, index: Tensor) -> Tensor:
        order = score.detach().argsort(descending=True)
        rows, within = index[order].sort(stable=True)
        cut = order[within][torch.arange(len(rows)) - torch.searchsorted(rows, rows) >= 5]
        return score.index_fill(0, cut, -torch.inf)

    def call(mask: Any, x: Tensor, edges: Tensor) -> Tensor:
        return softmax(mask(x[:, 0].index_select(0, edges[0]), edges[1]), edges[1])

    masks = {"ours": layer, "plain PyTorch": plain}
    return {name: step(data, layer, partial(call, mask)) for name, mask in masks.items()}


def metapath(data: Data) -> Jobs:
    """Along two edges. The peer gets a whole graph's pairs ready-made."""
    w, key = data.num_features, ("n", "to", "n")
    pairs = degree(data.edge_index[1]).double().square().sum()
    layer, han = (
        nn.PurifyMetapathAttention(w, w, [[key, key]], semantic_channels=w),
        pyg.HANConv(w, w, (["n"], [key])),
    )

    def call(module: Module) -> Any:
        return lambda x, edges: module({"n": x}, {key: edges})["n"]

    def form(edges: Tensor) -> Tensor:
        adj = to_torch_csr_tensor(edges, size=data.num_nodes)
        return (adj @ adj).to_sparse_coo().indices()

    jobs = {"ours": step(data, layer, call(layer))} if pairs <= 2e9 else {}
    return jobs | ({"`HANConv`": step(data, han, call(han), form)} if pairs * w <= MOST else {})


def basis(data: Data) -> Jobs:
    """Finding 64 components, and embedding."""

    def plain() -> Tensor:
        x = (data.x - data.x.mean(0)) / data.x.std(0)
        vectors = torch.pca_lowrank(x, min(80, x.size(1)), False, 6)[2]
        return torch.nn.functional.normalize(x @ vectors[:, :64])

    return {"ours": lambda: nn.FeatureBasis(data.num_features, 64)(data.x), "`pca_lowrank`": plain}


medoid, median = partial(robust, peers.soft_medoid), partial(robust, peers.soft_median)
LAYERS: dict[str, Callable[[Data], Jobs]] = {
    "`EgoNeighborSeparateConv`": ego,
    "`separate_ego(GCNConv)`": partial(separated, lambda w: pyg.GCNConv(w, w)),
    "`separate_ego(GINConv)`": partial(separated, lambda w: pyg.GINConv(Linear(w, w))),
    "`separate_ego(GATConv)`": partial(separated, lambda w: pyg.GATConv(w, w)),
    "`SoftMedoidConv`": partial(medoid, lambda w: nn.SoftMedoidConv(w, w)),
    "`SoftMedoidConv(k=64)`": partial(medoid, lambda w: nn.SoftMedoidConv(w, w, k=64), k=64),
    "`SoftMedianAggr` in our conv": partial(
        median, lambda w: nn.EgoNeighborSeparateConv(w, w, nn.SoftMedianAggr())
    ),
    "`SoftMedoidAggr` in `SAGEConv`": partial(
        medoid, lambda w: pyg.SAGEConv(w, w, nn.SoftMedoidAggr(reduce="mean"))
    ),
    "`SoftMedianAggr` in `SAGEConv`": partial(
        median, lambda w: pyg.SAGEConv(w, w, nn.SoftMedianAggr(reduce="mean"))
    ),
    "`GuardAttention`": guard,
    "`BeliefPropagation`": beliefs,
    "`PurifyMetapathAttention`": metapath,
    "`FeatureBasis`": basis,
}
