"""Splits the arguments of a conv into those for the neighbours and those for each node alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.nn import MessagePassing, RGCNConv
from torch_geometric.typing import SparseTensor

from ..graph import Adjacency

Arguments = dict[Any, Any]  # by name; by position where the signature gives none

_NODE_NAMES = ("x", "h", "pos", "normal", "node", "batch", "lambda")  # the first word of a name


class Calls(NamedTuple):
    neighbors: Arguments
    ego: Arguments | None  # None if the targets have no features
    kept: Tensor | None  # positions of the edges that are left; None if all are


def split_call(conv: MessagePassing, arguments: Arguments) -> Calls:
    """The call without self-loops, and the call with one loop at each target and nothing else."""
    graphs = _graph_names(conv, arguments)
    side = int(conv.flow == "source_to_target")  # where a pair holds the targets' values
    others = {name: value for name, value in arguments.items() if name not in graphs}
    pairs = {name: value for name, value in others.items() if _is_pair(value)}
    bipartite = any(pair[0] is not pair[1] for pair in pairs.values())

    neighbors = dict(arguments)
    kept = None
    if not bipartite:  # there, an edge with equal ids joins two different nodes
        for name in reversed(graphs):
            neighbors[name], kept = without_loops(arguments[name])
    if any(pair[side] is None for pair in pairs.values()):
        return Calls(neighbors, None, None)

    features, count = _targets(conv, others, side)
    ego = arguments | {name: loops_like(arguments[name], count) for name in graphs}
    for name, pair in pairs.items():
        both = _fitted(pair[side], pair[1 - side]), pair[side]
        ego[name] = both if side else both[::-1]
    if others.get("size") is not None:
        ego["size"] = count, count
    if "lambda_max" in others:  # it describes the edges
        ego["lambda_max"] = None
    for name, value in others.items():
        if name != features and _is_per_edge(conv, name, value, arguments[graphs[0]], count):
            ego[name] = _loop_values(value, count)
            neighbors[name] = value if kept is None else value.index_select(0, kept)
    return Calls(neighbors, ego, kept)


def without_loops(graph: Any) -> tuple[Any, Tensor | None]:
    """The graph without self-loops, in its format, and the positions of the edges that are left."""
    if isinstance(graph, Adjacency):
        return graph.without_self_loops(), None
    index, values = _entries(graph)
    kept = (index[0] != index[1]).nonzero().squeeze(1)
    if not torch.compiler.is_compiling() and len(kept) == index.size(1):
        return graph, None
    values = None if values is None else values.index_select(0, kept)
    return _like(graph, index.index_select(1, kept), values, graph.size(0)), kept


def loops_like(graph: Any, count: int) -> Any:
    """A graph of ``count`` self-loops, in the format of ``graph``."""
    if isinstance(graph, Adjacency):
        return loops_like(graph.to_csr().to_edges()[0], count)
    index, values = _entries(graph)
    nodes = torch.arange(count, dtype=index.dtype, device=index.device)
    if values is not None:  # a SparseTensor of integers holds edge types
        values = _loop_values(values, count)
    return _like(graph, torch.stack([nodes, nodes]), values, count)


def _entries(graph: Any) -> tuple[Tensor, Tensor | None]:
    if isinstance(graph, SparseTensor):
        row, col, values = graph.coo()
        return torch.stack([row, col]), values
    if graph.layout == torch.strided:
        return graph, None
    listed = graph.to_sparse_coo().coalesce()
    return listed.indices(), listed.values()


def _like(graph: Any, index: Tensor, values: Any, count: int) -> Any:
    if isinstance(graph, SparseTensor):
        return SparseTensor.from_edge_index(index, values, (count, count), is_sorted=True)
    if graph.layout == torch.strided:
        return index
    shape = count, count, *values.shape[1:]
    listed = torch.sparse_coo_tensor(index, values, shape, check_invariants=False)
    return listed.coalesce().to_sparse(layout=graph.layout)


def _loop_values(values: Tensor, count: int) -> Tensor:
    """Weights and attributes of 1, as PyG gives a loop; of types and categories, the first."""
    return values.new_full((count, *values.shape[1:]), int(values.is_floating_point()))


def _graph_names(conv: MessagePassing, arguments: Arguments) -> list[Any]:
    graphs = [name for name, value in arguments.items() if _is_graph(value)]
    named = [name for name in graphs if "edge_index" in str(name) or str(name).startswith("adj")]
    found = named or [name for name in graphs if name != "x"]
    if not found or (not named and len(found) > 1):
        raise TypeError(
            f"separate_ego cannot tell which argument of {type(conv).__name__} is the graph, among "
            f"{list(arguments)}. Pass a [2, E] or sparse tensor in a parameter named 'edge_index', "
            "or leave the layer out with skip="
        )
    return found


def _is_graph(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return isinstance(value, SparseTensor | Adjacency)
    integers = value.dtype in (torch.int32, torch.int64)
    return value.layout != torch.strided or (integers and value.dim() == 2 and value.size(0) == 2)


def _is_pair(value: Any) -> bool:
    """Whether it holds the sources' and the targets' values."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    kinds = {type(None) if part is None else isinstance(part, Tensor) for part in value}
    return True in kinds and False not in kinds


def _targets(conv: MessagePassing, arguments: Arguments, side: int) -> tuple[Any, int]:
    """The name of the node features, and the number of nodes that receive."""
    for name in sorted(arguments, key=lambda name: name != "x"):
        value = arguments[name]
        value = value[side] if _is_pair(value) else value
        if isinstance(value, Tensor) and value.dim() and not str(name).startswith("edge"):
            return name, value.size(conv.node_dim if value.dim() > 2 else 0)
    if isinstance(conv, RGCNConv):  # without features, it holds a row for each node
        return None, conv.in_channels_l
    raise TypeError(
        f"separate_ego found no node features among the arguments of {type(conv).__name__}, "
        f"{list(arguments)}. Leave the layer out with skip="
    )


def _fitted(target: Tensor, source: Tensor | None) -> Tensor | None:
    """The targets' features at the sources' width: padded with zeros, or folded by a sum."""
    if source is None:
        return None
    if target.dim() < 2 or source.dim() < 2 or source.size(-1) == target.size(-1):
        return target
    width = source.size(-1)
    return pad(target, (0, -target.size(-1) % width)).unflatten(-1, (-1, width)).sum(-2)


def _is_per_edge(conv: MessagePassing, name: Any, value: Any, graph: Any, count: int) -> bool:
    word = str(name).split("_")[0]
    if not isinstance(value, Tensor) or value.dim() == 0 or word in _NODE_NAMES:
        return False
    if isinstance(graph, Adjacency) or value.size(0) != _entries(graph)[0].size(1):
        return False
    if word != "edge" and value.size(0) == count:
        raise ValueError(
            f"The graph has as many edges as nodes, so separate_ego cannot tell which of them the "
            f"rows of {type(conv).__name__}'s argument {name!r} belong to. Start the parameter's "
            "name with 'edge_' or 'node_'"
        )
    return True
