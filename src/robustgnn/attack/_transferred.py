from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from torch import Tensor
from torch_geometric.data import Data

from .. import ops
from .._files import fingerprint
from .._random import derived_seed, seeded
from ..graph.cache import ContentCache
from ..models import create_for
from ..training import classes, fit
from ._base import Attack, Finder, Found, Goal, Setting
from ._prbcd import PRBCD

_found = ContentCache(capacity=16)


@dataclass(frozen=True, kw_only=True)
class TransferredPRBCD(Attack):
    """:class:`PRBCD` on a ``gcn`` that it trains, for transfer to other models.

    The flips are kept while the data lives, since an audit needs the same for every model.

    Args:
        mask: The nodes that a global attack harms, by their true labels.
    """

    mask: str = "test_mask"

    def prepare(self, setting: Setting) -> Finder:
        data, device = surrogate_data(setting, self.mask), setting.graph.edges.device
        stored = (part for key in sorted(data.keys()) for part in (key, data[key]))
        key = fingerprint(*stored, self.seed, self.mask), device
        found: dict[Goal, Tensor] = _found.get(setting.data.y, [], key, dict)

        @cache
        def attack() -> Finder:
            with seeded(self.seed, device):
                fit(
                    model := create_for("gcn", data, self.seed),
                    data,
                    seed=self.seed,
                    progress=self.progress,
                )
                prbcd = PRBCD(seed=self.seed, progress=self.progress, mask=self.mask)
                return prbcd.prepare(replace(setting, data=data, model=model))

        def find(goal: Goal) -> Found:
            if goal not in found:
                with seeded(derived_seed(self.seed, goal.target or 0), device):
                    found[goal] = attack()(goal).ids
            return Found(found[goal])

        return find


def surrogate_data(setting: Setting, mask: str) -> Data:
    """A missing mask stands for every node with a label. A model with embeddings of its own lends
    its logits as the features."""
    data, known, edges = setting.data, classes(setting.data) >= 0, setting.graph.edge_index
    masks = {key: data.get(key, known) for key in ("train_mask", "val_mask", mask)}
    x = data.x
    if setting.model is not None and (x is None or not x.is_floating_point()):
        x = setting.frozen(edges)
    ops.check_features(x)
    return Data(x=x.detach(), edge_index=edges, y=data.y, **masks)
