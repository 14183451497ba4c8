"""What attacks, certificates and audits read from a ``HeteroData`` object."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch_geometric.data import HeteroData

from ._csr import CSRGraph
from ._relations import EdgeType, prepare_relations
from ._stores import stored_edges


def labelled_type(data: HeteroData) -> str:
    """The one node type with a ``train_mask`` or, if none has one, with labels."""
    for key in ("train_mask", "y"):
        if found := [name for name, store in data.node_items() if key in store]:
            break
    if len(found) != 1:
        raise ValueError(
            f"Expected one node type with a 'train_mask', got {found}. Remove the others' masks, "
            "or to fit, pass node_type="
        )
    return found[0]


def node_store(data: Any) -> Any:
    """What holds ``x``, ``y`` and the masks of the nodes to classify."""
    return data[labelled_type(data)] if isinstance(data, HeteroData) else data


def features(data: Any) -> list[Any]:
    """Those of every node type."""
    return [store.get("x") for store in data.node_stores]


def relations_of(data: HeteroData) -> dict[EdgeType, CSRGraph]:
    """Every relation, prepared."""
    graphs = {key: stored_edges(store) for key, store in data.edge_items()}
    counts = {
        name: store.num_nodes
        for name, store in data.node_items()
        if "x" in store or "num_nodes" in store
    }
    counts |= {name: len(store.y) for name, store in data.node_items() if "y" in store}
    weights = data.collect("edge_weight", allow_empty=True)
    present = {key: graph for key, graph in graphs.items() if graph is not None}
    return prepare_relations(present, weights, counts, torch.float32)


def added_metapaths(data: HeteroData) -> dict[EdgeType, Any]:
    """The edge types that PyG's ``AddMetaPaths`` made, with their paths."""
    paths = data["metapath_dict"] if "metapath_dict" in data else {}
    return {key: path for key, path in paths.items() if key in data.edge_types}


def reverses(relations: Mapping[EdgeType, CSRGraph], key: EdgeType) -> list[EdgeType]:
    """The relations whose edges are this one's, turned round. A symmetric one is its own."""
    rivals = [other for other in relations if (other[0], other[2]) == (key[2], key[0])]
    turned = relations[key].flipped()
    return [
        other
        for other in rivals
        if torch.equal(relations[other].col, turned.col)
        and torch.equal(relations[other].indptr, turned.indptr)
    ]


def default_metapaths(data: HeteroData) -> list[list[EdgeType]]:
    """The shortest paths that lead from the labelled type back to it.

    They are its own relations, each way to another type and back (paper, author, paper), and from
    there to a third type and back (author, paper, term, paper, author).
    """
    name, derived = labelled_type(data), added_metapaths(data)
    relations = {key: graph for key, graph in relations_of(data).items() if key not in derived}

    def trips(start: str, avoided: set[str]) -> list[list[EdgeType]]:
        out = [key for key in relations if key[0] == start and key[2] not in avoided]
        return [[key, back[0]] for key in out if (back := reverses(relations, key))]

    paths = [[key] for key in relations if key[0] == key[2] == name]
    for there, back in trips(name, {name}):
        paths += [[there, *trip, back] for trip in [[], *trips(there[2], {name, there[2]})]]
    if not paths:
        raise ValueError(
            f"No relation leads from {name!r} back to it, among {list(relations)}. Add the reverse "
            "edges with PyG's ToUndirected, or pass metapaths="
        )
    return paths
