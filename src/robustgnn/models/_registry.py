from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._random import seeded
from ..attack import provide_surrogates
from ..graph import check_option, node_store
from ..nn import GDC, JaccardPrune, LowRankAdj, SoftMedianAggr, SoftMedoidAggr
from ..tasks import classes
from ..training import fit
from ._attention import FAGCN, GAT, GNNGuard
from ._base import LibraryModel, NodeClassifier
from ._cpgnn import CPGNN
from ._gin import GIN, DeepSets
from ._gtn import GTN
from ._h2gcn import H2GCN
from ._han import HAN, GaussianHAN, JaccardHAN, RoHeHAN, SimPHAN
from ._han_robust import RobustHAN
from ._magnn import MAGNN
from ._metapath import FeaturesOnly, MetapathClassifier
from ._networks import GCN, MLP, GraphSAGE, Propagated
from ._prognn import ProGNN
from ._robust import Robust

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


def _gcn_jaccard(
    *widths: int, threshold: float = 0.01, similarity: str = "jaccard", **options: Any
) -> NodeClassifier:
    return GCN(*widths, step=JaccardPrune(threshold, similarity), **options)  # type: ignore[misc,arg-type]


_MODELS: dict[str, Factory] = {
    "robust": Robust,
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
_HETEROGENEOUS: dict[str, Callable[..., MetapathClassifier]] = {
    "mlp": FeaturesOnly,
    "han": HAN,
    "han-jaccard": JaccardHAN,
    "han-simp": SimPHAN,
    "han-ggcl": GaussianHAN,
    "han-rohe-p": partial(RoHeHAN, prior=False),
    "han-rohe-t": partial(HAN, prior=True),
    "han-rohe": RoHeHAN,
    "han-robust": RobustHAN,
    "magnn": MAGNN,
    "magnn-rohe": partial(MAGNN, top_t=5),
    "gtn": GTN,
    "gtn-rohe-t": partial(GTN, prior=True),
}
_OF_GRAPHS: dict[str, Callable[..., Any]] = {"deepsets": DeepSets, "gin": GIN}
LibraryModel.stock.update(
    (Robust, MLP, GCN, GAT, GraphSAGE, H2GCN, CPGNN, Propagated, FAGCN, GNNGuard, ProGNN),
    (FeaturesOnly, HAN, JaccardHAN, SimPHAN, GaussianHAN, RoHeHAN, RobustHAN, MAGNN, GTN),
)


def names(heterogeneous: bool = False, *, graphs: bool = False) -> list[str]:
    """The names that :func:`create` knows: for the nodes of ``Data``, for those of ``HeteroData``,
    or for whole ``graphs``."""
    return list(_OF_GRAPHS if graphs else _HETEROGENEOUS if heterogeneous else _MODELS)


def create(
    name: str, in_channels: int, out_channels: int, *, seed: int | None = None, **options: Any
) -> Any:
    """An untrained model, which takes the raw graph and does its own preprocessing.

    Args:
        name: One of :func:`names`.
        in_channels: The number of features; in a heterogeneous graph, of the labelled type.
        out_channels: The number of classes.
        seed: For the initial weights. By default they come from PyTorch's global state.
        options: ``hidden_channels``, ``dropout``, and those that the manual lists for each model.
            A model for ``HeteroData`` needs ``metapaths``.
    """
    check_option("name", name, [*(_MODELS | _HETEROGENEOUS), *_OF_GRAPHS])
    known = _HETEROGENEOUS if "metapaths" in options else _MODELS
    known = _OF_GRAPHS if name in _OF_GRAPHS else known
    if name not in known:
        raise ValueError(
            f"{name!r} is for HeteroData: pass metapaths=, such as graph.default_metapaths(data)"
            if known is _MODELS
            else f"{name!r} is for homogeneous graphs. For HeteroData: {', '.join(known)}"
        )
    with seeded(seed):
        return known[name](in_channels, out_channels, **options)


def widths_of(data: Any) -> tuple[int, int]:
    """The numbers of features and of classes."""
    return node_store(data).x.size(1), max(int(classes(data).max()) + 1, 2)


def create_for(name: str, data: Any, seed: int, **options: Any) -> Any:
    """:func:`create`, with the data's widths, device and type."""
    x = node_store(data).x
    if name == "gin" and "edge_attr" in data:
        options = {"edge_dim": data.num_edge_features, **options}
    return create(name, *widths_of(data), seed=seed, **options).to(x.device, x.dtype)


provide_surrogates(create_for, fit)
