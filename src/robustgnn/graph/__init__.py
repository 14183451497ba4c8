"""The rules for graph input, and the one form that every op works on."""

from ._batch import GraphIndex as GraphIndex
from ._batch import collate as collate
from ._batch import holds_graphs as holds_graphs
from ._batch import is_collated as is_collated
from ._checks import (
    check_count,
    check_edge_index,
    check_ids,
    check_option,
    check_probabilities,
    compute_dtype,
    graph_pointers,
)
from ._csr import Adjacency, CSRGraph, totals
from ._features import sparsified
from ._hetero import default_metapaths, features, labelled_type, node_store, relations_of, reverses
from ._input import GraphLike, densified, group_messages, prepare, sparse_rows
from ._normalize import inverse
from ._pattern import Pattern, pointers
from ._relation import Relation, RelationName, simple_graph
from ._relations import (
    EdgeType,
    check_keys,
    check_metapaths,
    multiplied_out,
    prepare_relations,
    relation_product,
    row_bounds,
)
from ._simple import SimpleGraph
from ._stores import as_stored, edge_keys, listed_edges, stored_edges, without_edges
from ._subgraph import induced as induced
from ._typed import TypedGraph
from ._unit import UnitGraph

__all__ = [
    "Adjacency",
    "CSRGraph",
    "EdgeType",
    "GraphLike",
    "Pattern",
    "Relation",
    "RelationName",
    "SimpleGraph",
    "TypedGraph",
    "UnitGraph",
    "as_stored",
    "check_count",
    "check_edge_index",
    "check_ids",
    "check_keys",
    "check_metapaths",
    "check_option",
    "check_probabilities",
    "compute_dtype",
    "default_metapaths",
    "densified",
    "edge_keys",
    "features",
    "graph_pointers",
    "group_messages",
    "inverse",
    "labelled_type",
    "listed_edges",
    "multiplied_out",
    "node_store",
    "pointers",
    "prepare",
    "prepare_relations",
    "relation_product",
    "relations_of",
    "reverses",
    "row_bounds",
    "simple_graph",
    "sparse_rows",
    "sparsified",
    "stored_edges",
    "totals",
    "without_edges",
]
