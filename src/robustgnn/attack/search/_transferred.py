from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor
from torch_geometric.data import Data

from ... import ops
from ..._files import fingerprint
from ..._random import derived_seed, seeded
from ...graph import SimpleGraph
from ...graph.cache import ContentCache
from ...tasks import METRICS, NodeClassification
from ...threats import Edges
from ...training import fit
from .._base import Finder, Found, Goal, PairAttack, Setting
from .._stand_ins import new_surrogate
from ._prbcd import PRBCD

_found = ContentCache(capacity=16)


@dataclass(frozen=True, kw_only=True)
class TransferredPRBCD(PairAttack):
    """:class:`PRBCD` on a ``gcn`` that it trains, for transfer to other models.

    The flips are kept while the data lives, since an audit needs the same for every model.

    Args:
        mask: The nodes that a global attack harms, by their true labels.
    """

    mask: str = "test_mask"

    def prepare_pairs(self, setting: Setting, graph: SimpleGraph) -> Finder:
        plain, device = surrogate_setting(setting, graph, self.mask), graph.edges.device
        data, metric = plain.data, setting.task.metric
        stored = (part for key in sorted(data.keys()) for part in (key, data[key]))
        key = fingerprint(*stored, self.seed, self.mask, graph.directed, metric.name), device
        is_named = METRICS.get(metric.name) is metric  # a user's function may change
        found: dict[Goal, Tensor] = _found.get(setting.data.y, [], key, dict) if is_named else {}

        @cache
        def attack() -> Finder:
            with seeded(self.seed, device):
                model = new_surrogate("gcn", data, self.seed)
                fit(model, data, task=plain.task, seed=self.seed, progress=self.progress)
                prbcd = PRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
                return prbcd.prepare(replace(plain, model=model))

        def find(goal: Goal) -> Found:
            if goal not in found:
                with seeded(derived_seed(self.seed, goal.target or 0), device):
                    found[goal] = attack()(goal).ids
            return Found(found[goal])

        return find


def surrogate_setting(setting: Setting, graph: SimpleGraph, mask: str) -> Setting:
    """The setting for a surrogate: these bare pairs, the features, the labels and the splits.

    A missing ``val_mask`` is left to ``fit``; another missing mask stands for every node with a
    label. A model with embeddings of its own lends its logits as the features.
    """
    data, y = setting.data, setting.task.labels(setting.data)
    masks = {key: data.get(key, y >= 0) for key in ("train_mask", mask)}
    masks |= {"val_mask": data.val_mask} if "val_mask" in data else {}
    x = data.x
    if setting.model is not None and (x is None or not x.is_floating_point()):
        x = setting.unsaturated.clean.clamp(-1e3, 1e3)
    ops.check_features(x)
    plain = Data(x=x.detach(), edge_index=graph.edge_index, y=y, **masks)
    task = NodeClassification(metric=setting.task.metric)
    return Setting(Edges(0, directed=graph.directed).on(plain), task, None, setting.stack)
