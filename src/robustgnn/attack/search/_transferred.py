from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from ... import ops
from ..._files import fingerprint
from ..._random import derived_seed, seeded
from ...graph.cache import ContentCache
from ...tasks import METRICS, NodeClassification
from .._base import Attack, Finder, Found, Goal, Setting
from .._stand_ins import trained_surrogate
from ._prbcd import PRBCD

_found = ContentCache(capacity=16)


@dataclass(frozen=True, kw_only=True)
class TransferredPRBCD(Attack):
    """:class:`PRBCD` on a ``gcn`` that it trains, for transfer to other models.

    The changes are kept while the data lives, since an audit needs the same for every model.
    """

    def prepare(self, setting: Setting) -> Finder:
        if not (isinstance(setting.task, NodeClassification) and isinstance(setting.data, Data)):
            raise TypeError(
                "TransferredPRBCD is defined for classifying the nodes of a homogeneous graph. Use "
                "AdaptiveAttack or PRBCD"
            )
        plain, device = surrogate_setting(setting, self.mask), setting.changes.device
        data, metric, threat = plain.data, setting.task.metric, setting.changes.threat.key
        found: dict[Any, Tensor] = {}
        if threat and METRICS.get(metric.name) is metric:  # a user's function may change
            stored = (part for key in sorted(data.keys()) for part in (key, data[key]))
            key = fingerprint(*stored, self.seed, self.mask, threat, metric.name), device
            found = _found.get(setting.data.y, [], key, dict)

        @cache
        def attack() -> Finder:
            with seeded(self.seed, device):
                model = trained_surrogate("gcn", data, self.seed, self.progress, plain.task)
                prbcd = PRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
                share = plain.changes.effort**2
                size, epochs = (math.ceil(n * share) for n in (prbcd.block_size, prbcd.epochs))
                prbcd = replace(prbcd, block_size=size, epochs=epochs)
                return prbcd.prepare(replace(plain, model=model))

        def find(goal: Goal) -> Found:
            if goal.target not in found:
                with seeded(derived_seed(self.seed, goal.target or 0), device):
                    own = self._goal(plain.changes, plain.task, goal.target)
                    found[goal.target] = attack()(own).ids
            return Found(found[goal.target])

        return find


def surrogate_setting(setting: Setting, mask: str) -> Setting:
    """The setting for a surrogate, in which the changes have the same ids.

    A missing ``val_mask`` is left to ``fit``; another missing mask stands for every node with a
    label. A model with embeddings of its own lends its logits as the features.
    """
    data, y = copy.copy(setting.data), setting.task.labels(setting.data)
    if setting.model is not None and (data.x is None or not data.x.is_floating_point()):
        data.x = setting.unsaturated.clean.clamp(-1e3, 1e3)
    ops.check_features(data.x)
    data.update({key: data.get(key, y >= 0) for key in ("train_mask", mask)})
    if "edge_weight" in data:  # a GCN takes no negative ones
        data.edge_weight = data.edge_weight.detach().abs()
    data.x, data.y = data.x.detach(), y
    task = NodeClassification(metric=setting.task.metric)
    return Setting(setting.changes.threat.on(data), task, None, setting.stack)
