from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._random import seeded
from ..graph import check_option
from ..nn import GDC, JaccardPrune, LowRankAdj, SoftMedianAggr, SoftMedoidAggr
from ._attention import FAGCN, GAT, GNNGuard
from ._base import NodeClassifier
from ._cpgnn import CPGNN
from ._h2gcn import H2GCN
from ._networks import GCN, MLP, GraphSAGE, Propagated
from ._prognn import ProGNN

Factory = Callable[..., NodeClassifier]


def _with_svd(network: Factory, normalize: str | None, loops: str | None) -> Factory:
    def build(
        *widths: int,
        rank: int = 50,
        self_loops: str | None = loops,
        nonnegative: bool = True,
        **options: Any,
    ) -> NodeClassifier:
        step = LowRankAdj(rank, normalize=normalize, self_loops=self_loops, nonnegative=nonnegative)
        return network(*widths, step=step, **options)

    return build


def _with_gdc(network: Factory, aggr: Any = SoftMedoidAggr, default: float = 1.0) -> Factory:
    def build(
        *widths: int,
        teleport: float = 0.15,
        k: int = 64,
        temperature: float = default,
        **options: Any,
    ) -> NodeClassifier:
        return network(*widths, step=GDC(teleport, k), aggr=aggr(temperature), **options)

    return build


def _gcn_jaccard(*widths: int, threshold: float = 0.01, **options: Any) -> NodeClassifier:
    return GCN(*widths, step=JaccardPrune(threshold), **options)  # type: ignore[misc,arg-type]


_MODELS: dict[str, Factory] = {
    "mlp": MLP,
    "gcn": GCN,
    "gat": GAT,
    "graphsage": GraphSAGE,
    "h2gcn": H2GCN,
    "cpgnn": CPGNN,
    "gprgnn": partial(Propagated, learn=True),
    "fagcn": FAGCN,
    "appnp": Propagated,
    "gnnguard": GNNGuard,
    "prognn": ProGNN,
    "gcn-jaccard": _gcn_jaccard,
    "gcn-svd": _with_svd(GCN, "sym", "before"),
    "gcn-svd-i": _with_svd(GCN, "sym", "after"),
    "graphsage-svd": _with_svd(GraphSAGE, "row", None),
    "h2gcn-svd": _with_svd(H2GCN, None, None),
    "gcn-smgdc": _with_gdc(GCN),
    "graphsage-smgdc": _with_gdc(partial(GraphSAGE, diagonal=True)),
    "h2gcn-smgdc": _with_gdc(partial(H2GCN, diagonal=True)),
    "soft-median-gdc": _with_gdc(GCN, SoftMedianAggr, 0.5),
}


def names() -> list[str]:
    """The names that :func:`create` knows."""
    return list(_MODELS)


def create(
    name: str, in_channels: int, out_channels: int, *, seed: int | None = None, **options: Any
) -> NodeClassifier:
    """An untrained model, which takes the raw graph and does its own preprocessing.

    Args:
        name: One of :func:`names`.
        in_channels: The number of features.
        out_channels: The number of classes.
        seed: For the initial weights. By default they come from PyTorch's global state.
        options: ``hidden_channels``, ``dropout``, and those that the manual lists for each model.
    """
    check_option("name", name, names())
    with seeded(seed):
        return _MODELS[name](in_channels, out_channels, **options)
