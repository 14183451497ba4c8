"""What the models for heterogeneous graphs share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from .. import ops
from ..graph import EdgeType, GraphLike, check_keys, check_metapaths, compute_dtype
from ..tasks import ModelCall, NodeClassification, Predictor, RowStage, Task, is_unaltered
from ._base import LibraryModel
from ._networks import MLP

Paths = Sequence[Sequence[EdgeType]]


class MetapathDecoder(RowStage):
    """A :class:`MetapathClassifier`'s ``decode``, on nodes that were encoded once."""

    def __init__(self, model: MetapathClassifier, x_dict: Any, *args: Any, **kwargs: Any) -> None:
        self.model = model
        self.metapaths = model.metapaths
        self.paths = model.read(x_dict, *args, **kwargs)
        self.encoded = model.encode(x_dict, self.paths)

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.model.decode(self.encoded, self.model.read(*args, **kwargs))[0]

    @cached_property
    def _shares(self) -> Tensor | None:
        with torch.no_grad():
            return self.model.decode(self.encoded, self.paths)[1]

    def rows(self, paths: ops.Metapaths) -> Tensor:
        return self.model.decode(self.encoded, paths, self._shares)[0]

    def settled(self) -> Tensor | None:
        return self.model.settled_among(self.encoded)

    @property
    def rows_are_exact(self) -> bool:
        return self._shares is None


class MetapathClassifier(LibraryModel):
    """Classifies the node type at which all its metapaths start and end.

    A node's logits depend on the graph only through its own row of each metapath, and through the
    metapaths' shares. So :meth:`decode` can score single nodes, each on a graph of its own.
    """

    default_lr: ClassVar[float] = 0.005
    decays: ClassVar[tuple[float, float]] = 1e-3, 1e-5
    """Weight decay: the usual one, and one for one-hot features, whose gradients are small."""

    def __init__(self, metapaths: Paths) -> None:
        super().__init__()
        self.metapaths = check_metapaths(metapaths)
        ends = {end for path in self.metapaths for end in (path[0][0], path[-1][2])}
        if len(ends) != 1:
            raise ValueError(
                f"Expected metapaths that all start and end at the labelled type, got the ends "
                f"{sorted(ends)}. PurifyMetapathAttention takes any"
            )
        (self.node_type,) = ends

    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, GraphLike],
        edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
    ) -> Tensor:
        paths = self.read(x_dict, edge_index_dict, edge_weight_dict)
        return self.decode(self.encode(x_dict, paths), paths)[0]

    def read(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: Mapping[EdgeType, GraphLike],
        edge_weight_dict: Mapping[EdgeType, Tensor] | None = None,
    ) -> ops.Metapaths:
        dtype = compute_dtype(self.features(x_dict).dtype)
        return ops.Metapaths.of(self.metapaths, x_dict, edge_index_dict, edge_weight_dict, dtype)

    def encode_once(self, *args: Any, **kwargs: Any) -> RowStage | None:
        return MetapathDecoder(self, *args, **kwargs) if self.is_stock else None

    def inputs(self, data: Any) -> tuple[Mapping[str, Tensor], ops.Metapaths]:
        """The features and the metapaths of a graph."""
        return ModelCall(self, data)(None, lambda x, *a, **k: (x, self.read(x, *a, **k)))

    def features(self, x_dict: Mapping[str, Tensor]) -> Tensor:
        """Those of the labelled type."""
        if not isinstance(x_dict, Mapping):
            raise TypeError(
                f"{type(self).__name__} is for HeteroData, and expected a dict of features by node "
                f"type, got {type(x_dict).__name__}"
            )
        check_keys([self.node_type], x_dict, "x_dict")
        ops.check_features(x_dict[self.node_type])
        return x_dict[self.node_type]

    def default_weight_decay(self, data: Any) -> float:
        x = self.features(data.collect("x", allow_empty=True))
        return self.decays[x.size(0) == x.size(1)]

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> Any:
        """The part that does not depend on the edges; ``paths`` tells only how many nodes exist."""
        raise NotImplementedError

    def decode(
        self, h: Any, paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """The logits of ``paths``' receivers, and the metapaths' shares, unless those are given."""
        raise NotImplementedError

    def settled_among(self, h: Any) -> Tensor | None:
        """From the result of :meth:`encode`, the nodes that ignore the graph, if any are known."""
        return None

    def training_step(
        self, data: Any, optimizer: torch.optim.Optimizer, task: Task | None = None
    ) -> Tensor:
        """Computes the training nodes' rows alone, and takes the semantic attention over those."""
        task = task or NodeClassification(self.node_type)
        nodes, labels = task.labelled(data, "train_mask")
        optimizer.zero_grad()
        if type(self).forward is MetapathClassifier.forward and is_unaltered(self):
            x_dict, paths = self.inputs(data)
            rows = ops.Metapaths(paths.relations, nodes)
            loss = self.loss(self.encode(x_dict, paths), rows, labels, task)
        else:  # its own call may do more
            loss = task.loss(Predictor(self, data, task)()[nodes], labels)
        loss.backward()
        optimizer.step()
        return loss

    def loss(self, h: Any, paths: ops.Metapaths, labels: Tensor, task: Task) -> Tensor:
        return task.loss(self.decode(h, paths)[0], labels)

    def reset_parameters(self) -> None:
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]


class FeaturesOnly(MetapathClassifier):
    """``mlp``, on the labelled type's features."""

    default_lr, decays = 0.01, (5e-4, 5e-4)

    def __init__(self, *widths: int, metapaths: Paths, **options: Any) -> None:
        super().__init__(metapaths)
        self.mlp = MLP(*widths, **options)

    def encode(self, x_dict: Mapping[str, Tensor], paths: ops.Metapaths) -> Tensor:
        return self.mlp.encode(self.features(x_dict))

    def decode(
        self, h: Tensor, paths: ops.Metapaths, shares: Tensor | None = None
    ) -> tuple[Tensor, None]:
        return paths.own(h), None
