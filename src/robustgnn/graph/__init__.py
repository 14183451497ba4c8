"""The rules for graph input, and the one form that every op works on."""

from ._adjacency import Adjacency, inverse
from ._checks import (
    check_count,
    check_edge_index,
    check_ids,
    check_option,
    compute_dtype,
    graph_pointers,
)
from ._csr import CSRGraph, Pattern, pointers, totals
from ._input import GraphLike, densified, group_messages, prepare, sparse_rows
from ._relations import EdgeType, prepare_relations
from ._simple import SimpleGraph, stored_edges, without_edges
from ._unit import UnitGraph

__all__ = [
    "Adjacency",
    "CSRGraph",
    "EdgeType",
    "GraphLike",
    "Pattern",
    "SimpleGraph",
    "UnitGraph",
    "check_count",
    "check_edge_index",
    "check_ids",
    "check_option",
    "compute_dtype",
    "densified",
    "graph_pointers",
    "group_messages",
    "inverse",
    "pointers",
    "prepare",
    "prepare_relations",
    "sparse_rows",
    "stored_edges",
    "totals",
    "without_edges",
]
