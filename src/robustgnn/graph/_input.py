"""Turns every accepted graph format into a validated :class:`CSRGraph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index
from torch_geometric.typing import SparseTensor

from ._checks import (
    check_edge_index,
    check_ids,
    check_weight_shape,
    check_weight_values,
    compute_dtype,
)
from ._csr import Adjacency, CSRGraph
from ._pattern import Pattern
from ._unit import UnitGraph
from .cache import ContentCache, may_cache, refuse_tracing
from .counting import sort_edges
from .exporting import in_range, is_exporting, refuse_export, refuse_strict_export

GraphLike = Any
"""``edge_index``, a sparse ``adj_t`` (torch or torch-sparse), or an :class:`Adjacency`."""

Size = tuple[int | None, int | None]

# Enough for a heterogeneous model's relations; bounded so that a data set of many graphs,
# all alive, does not keep a second copy of each.
_orders = ContentCache(capacity=64)
_graphs = ContentCache(capacity=64)


def prepare(
    edge_index: GraphLike,
    edge_weight: Tensor | None = None,
    num_nodes: int | Size | None = None,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    """Validates a graph and brings it into the form that layers and ops work on.

    Every layer does this itself, and recognises a graph that it has seen by its contents. Pass
    the result in place of ``edge_index`` to skip that comparison too.

    Args:
        edge_index: ``[2, E]`` with sources in row 0, or a sparse ``adj_t`` whose rows are the
            targets. A graph that is already prepared is checked against ``num_nodes``.
        edge_weight: ``[E]``, finite and non-negative. Repeated edges add their weights.
        num_nodes: The node count, or ``(sources, targets)`` for a bipartite graph. A count that
            is not given is taken from the largest id.
        dtype: The type of the features. Weights are float64 for float64, else float32.

    Returns:
        A :class:`CSRGraph`, or the kind of :class:`Adjacency` that was passed in.
    """
    size = tuple(num_nodes) if isinstance(num_nodes, (tuple, list)) else (num_nodes, num_nodes)
    if torch.compiler.is_dynamo_compiling():
        refuse_strict_export()
    if not isinstance(edge_index, Adjacency):
        return _convert(edge_index, edge_weight, size, dtype, square=num_nodes is None)
    if not torch.compiler.is_compiling():  # which follows a prepared graph's tensors
        refuse_tracing()
        if edge_index.was_edited():
            raise ValueError(
                "A tensor of this prepared graph was edited in place, but the graph is a snapshot "
                "that others may share. Edit the copies that to_edges() gives, and prepare those"
            )
    else:
        edge_index.refuse_freezing()
    _check_carrier(edge_weight, size, (edge_index.num_sources, edge_index.num_targets))
    return edge_index if dtype is None else edge_index.to(compute_dtype(dtype))


def sparse_rows(x: Tensor) -> CSRGraph:
    """A sparse feature matrix in CSR form; its values may be negative."""
    return _convert(x, None, (None, None), x.dtype, signed=True)


def densified(x: Tensor) -> Tensor:
    """Dense features. Compiled by torch 2.8, ``to_dense`` of a dense tensor loses its gradient."""
    return x if x.layout == torch.strided else x.to_dense()


def group_messages(index: Tensor, num_targets: int, dtype: torch.dtype) -> CSRGraph:
    """The graph in which target ``index[i]`` receives message ``i``, with weight 1."""
    if torch.compiler.is_dynamo_compiling():
        refuse_strict_export()
    return _group(index, num_targets, dtype)


@torch.compiler.disable
def _group(index: Tensor, num_targets: int, dtype: torch.dtype) -> CSRGraph:
    refuse_tracing()
    ids = index.as_tensor() if isinstance(index, Index) else index

    def build() -> CSRGraph:
        ends, size = (torch.arange(ids.size(0), device=ids.device), ids), (ids.size(0), num_targets)
        pattern, _, loops = _sort(_Edges([], lambda: ends, None, size), False)
        if loops is None:
            return CSRGraph(pattern, torch.ones_like(pattern.col, dtype=compute_dtype(dtype)))
        return UnitGraph(pattern, compute_dtype(dtype), loops, symmetric=False)

    return _graphs.get(_owner(index), [ids], ("messages", num_targets, dtype), build)


class _Edges(NamedTuple):
    """Any format, taken apart."""

    indices: list[Tensor]  # what identifies the pattern
    endpoints: Callable[[], tuple[Tensor, Tensor]]  # sources, targets
    weight: Tensor | None
    size: Size


class _Order(NamedTuple):
    """A pattern, each input edge's position in it (None if they are in order), and how many
    self-loops it has (None in an exported program, which serves any graph)."""

    pattern: Pattern
    position: Tensor | None
    loops: int | None


@torch.compiler.disable
def _convert(
    graph: GraphLike,
    edge_weight: Tensor | None,
    size: Any,
    dtype: torch.dtype | None,
    square: bool = False,
    signed: bool = False,
) -> CSRGraph:
    refuse_tracing()
    edges = _take_apart(graph, edge_weight, size)
    weight, device, owner = edges.weight, edges.indices[-1].device, _owner(graph)
    key = (getattr(graph, "layout", None), edges.size, square)
    pattern, position, loops = _orders.get(owner, edges.indices, key, lambda: _sort(edges, square))
    num_edges = (pattern.col if position is None else position).size(0)
    if weight is not None:
        check_weight_shape(weight, num_edges, device)
    work = compute_dtype(dtype or (torch.get_default_dtype() if weight is None else weight.dtype))

    def build() -> CSRGraph:
        if weight is None and loops is not None and num_edges == len(pattern.col):
            return UnitGraph(pattern, work, loops, symmetric=False)
        if weight is None:
            values = torch.ones(num_edges, dtype=work, device=device)
        else:
            values = weight.to(work, copy=position is None).contiguous()
            if not signed:
                check_weight_values(values)
        if position is not None:
            values = values.new_zeros(pattern.col.size(0)).scatter_add(0, position, values)
        return CSRGraph(pattern, values)

    if weight is not None and weight.requires_grad:
        return build()
    return _graphs.get(owner, [] if weight is None else [weight], (pattern, work, signed), build)


def _owner(graph: Any) -> Any:
    """The object whose life a cache entry shares: a view is often made anew for each call."""
    return graph if getattr(graph, "_base", None) is None else graph._base


def _take_apart(graph: Any, weight: Tensor | None, size: Size) -> _Edges:
    if isinstance(graph, SparseTensor) or getattr(graph, "layout", torch.strided) != torch.strided:
        refuse_export("A sparse matrix", "Pass dense features, and the graph as an 'edge_index'")
    if isinstance(graph, SparseTensor):
        row, col, values = graph.coo()
        shape = graph.sparse_size(1), graph.sparse_size(0)
        _check_carrier(weight, size, shape)
        return _Edges([row, col], lambda: (col, row), values, shape)
    if isinstance(graph, Tensor) and graph.layout != torch.strided:
        if graph.dim() != 2:
            raise ValueError(f"Expected a sparse matrix, got shape {list(graph.shape)}")
        shape = graph.size(1), graph.size(0)
        _check_carrier(weight, size, shape)
        if graph.layout == torch.sparse_csr:
            crow, col = graph.crow_indices(), graph.col_indices()
            return _Edges(
                [crow, col],
                lambda: (col, torch.repeat_interleave(crow.diff())),
                graph.values(),
                shape,
            )
        graph = graph.to_sparse_coo()
        if graph.requires_grad:
            graph = graph.coalesce()  # the only differentiable way to the values
        ids, values = graph._indices(), graph.values() if graph.requires_grad else graph._values()
        return _Edges([ids], lambda: (ids[1], ids[0]), values, shape)
    check_edge_index(graph)
    if isinstance(graph, EdgeIndex):
        known = graph.sparse_size()
        size = (known[0] if size[0] is None else size[0], known[1] if size[1] is None else size[1])
        graph = graph.as_tensor()
    return _Edges([graph], lambda: (graph[0], graph[1]), weight, size)


def _check_carrier(weight: Tensor | None, size: Any, shape: tuple[int, int]) -> None:
    """Checks a graph that carries its own weights and size."""
    if weight is not None:
        raise ValueError(
            "Got 'edge_weight' beside a sparse matrix or prepared graph, which carries its own "
            "weights. Pass one or the other"
        )
    for expected, found, role in zip(size, shape, ("source", "target"), strict=True):
        if expected is not None and expected != found:
            raise ValueError(f"Expected a graph with {expected} {role} nodes, got {found}")


def _sort(edges: _Edges, square: bool) -> _Order:
    source, target = edges.endpoints()
    if is_exporting():
        return _exported_sort(source, target, edges.size)
    if len(source) != len(target):
        raise ValueError(f"The matrix's rows hold {len(target)} entries, but it has {len(source)}")
    num_sources = check_ids(source, edges.size[0], "source")
    num_targets = check_ids(target, edges.size[1], "target")
    if square and None in edges.size:
        num_sources = num_targets = max(num_sources, num_targets)
    if source.is_cpu and may_cache():
        row, col, indptr, position, loops = sort_edges(source, target, num_targets)
        pattern = Pattern(row, col, num_targets, num_sources, indptr, check=False)
        return _Order(pattern, position, loops)
    key = torch.add(source, target.long(), alpha=num_sources)
    position = None
    if not (key[1:] > key[:-1]).all():
        key, position = key.unique(return_inverse=True)
    row = key // max(num_sources, 1)
    col = torch.sub(key, row, alpha=num_sources)
    pattern = Pattern(row, col, num_targets, num_sources, check=False)
    return _Order(pattern, position, int((row == col).sum()))


def _exported_sort(source: Tensor, target: Tensor, size: Any) -> _Order:
    """The order of any graph: no branch here depends on the example's edges."""
    source, target = in_range(source, size[0]), in_range(target, size[1])
    key, position = (target * size[0] + source).unique(return_inverse=True)
    row, col = (torch.zeros_like(key).scatter(0, position, ids) for ids in (target, source))
    return _Order(Pattern(row, col, size[1], size[0], check=False), position, None)
