from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._random import seeded
from ..graph import check_option
from ..nn import GDC, LowRankAdj, SoftMedoidAggr
from ._base import NodeClassifier
from ._networks import GCN, MLP, GraphSAGE

Factory = Callable[..., NodeClassifier]


def _with_svd(network: Factory, normalize: str, loops: str | None) -> Factory:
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


def _with_smgdc(network: Factory) -> Factory:
    def build(
        *widths: int, teleport: float = 0.15, k: int = 64, temperature: float = 1.0, **options: Any
    ) -> NodeClassifier:
        return network(*widths, step=GDC(teleport, k), aggr=SoftMedoidAggr(temperature), **options)

    return build


_MODELS: dict[str, Factory] = {
    "mlp": MLP,
    "gcn": GCN,
    "graphsage": GraphSAGE,
    "gcn-svd": _with_svd(GCN, "sym", "before"),
    "graphsage-svd": _with_svd(GraphSAGE, "row", None),
    "gcn-smgdc": _with_smgdc(GCN),
    "graphsage-smgdc": _with_smgdc(GraphSAGE),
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
        options: ``hidden_channels`` and ``dropout``; for ``*-svd``, ``rank``, ``self_loops`` and
            ``nonnegative``; for ``*-smgdc``, ``teleport`` (GDC's α), ``k`` and ``temperature``;
            for ``graphsage*``, those of :class:`robustgnn.nn.EgoNeighborSeparateConv`.
    """
    check_option("name", name, names())
    with seeded(seed):
        return _MODELS[name](in_channels, out_channels, **options)
