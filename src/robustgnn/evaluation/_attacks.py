"""The attacks that an audit transfers to every model."""

from __future__ import annotations

import statistics
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from torch import Tensor

from ..attack import (
    AdaptiveAttack,
    Attack,
    MetapathFGSM,
    Metattack,
    Nettack,
    Perturbation,
    Rewire,
    TransferredPRBCD,
)
from ..tasks import NodeClassification
from ..threats import EdgeChanges
from ._enlargement import perturbation_enlargement
from ._homophily import analyze_changes
from ._setup import Setup
from ._threats import AuditedThreat

AUTO_FLIP_PAIRS = 2e10
"""Flips × node pairs: past this, which takes some ten minutes, Metattack runs on request only."""
REWIRINGS = {"rewire-train": "train_mask", "rewire-val": "val_mask"}


class Transfer(NamedTuple):
    """The settings of evasion or of poisoning."""

    attack: str
    adaptive: dict[str, Any] | None = None
    """For poisoning that adapts to the model, the options of the adaptive attack."""


class SharedAttacks:
    """One seed's attacks, each made once. A targeted attack has a graph for each target.

    Attributes:
        nodes: Those that are scored: the targets, or all under the mask.
    """

    def __init__(self, setup: Setup, seed: int, targets: list[int] | None) -> None:
        self.setup = setup
        self.seed = seed
        self.targets = targets
        self.nodes: list[int] = targets or setup.task.split(setup.data, setup.mask).tolist()
        self.options: dict[str, Any] = {"seed": seed, "progress": setup.progress}
        self.made: dict[tuple[str, str], list[Perturbation]] = {}

    def names(self, threat: AuditedThreat, setting: Transfer) -> list[str]:
        """The attacks that a test shares among the models; the transferred one is the first."""
        is_nodes = isinstance(self.setup.task, NodeClassification)
        if not is_nodes or (self.setup.relation and not threat.flips_edges):
            return []
        rewires = setting.adaptive is not None and threat.flips_edges and self.targets is None
        return ["prbcd" if threat.needs_prbcd else setting.attack, *(REWIRINGS if rewires else ())]

    def flips(self, attack: str, threat: AuditedThreat) -> list[Perturbation]:
        if (attack, threat.label) not in self.made:
            run = cache(partial(self._run, attack, threat))
            key = attack, threat.threat, self.seed, self.targets
            makers: dict[Any, Any] = {None: run}
            if self.targets is not None:
                makers = {v: partial(lambda v: run()[v], v) for v in self.targets}
            self.made[attack, threat.label] = [
                self.setup.store.perturbation((*key, v), make) for v, make in makers.items()
            ]
        return self.made[attack, threat.label]

    def on_cpu(self) -> dict[Any, list[Perturbation]]:
        """What has been made, to send to other ranks."""

        def moved(p: Perturbation) -> Perturbation:
            tensors: Any = {k: v.cpu() for k, v in vars(p).items() if isinstance(v, Tensor)}
            return replace(p, **tensors)

        return {key: list(map(moved, flips)) for key, flips in self.made.items()}

    def adaptive(self, threat: AuditedThreat, options: dict[str, Any]) -> Attack:
        if self.setup.relation is None or not threat.flips_edges:
            return AdaptiveAttack(mask=self.setup.mask, **self.options, **options)
        return MetapathFGSM(metapaths=self.setup.metapaths, **self.options, **options)

    def _run(self, name: str, threat: AuditedThreat) -> Any:
        setup = self.setup
        kinds: dict[str, Any] = {
            "metattack": Metattack,
            "nettack": Nettack,
            "prbcd": partial(TransferredPRBCD, mask=setup.mask),
            "metapath-fgsm": partial(MetapathFGSM, metapaths=setup.metapaths),
            **{name: partial(Rewire, around=mask) for name, mask in REWIRINGS.items()},
        }
        attack = kinds[name](**self.options)
        return attack(setup.data, threat.threat, targets=self.targets, task=setup.task)

    @cached_property
    def _surrogate_logits(self) -> Tensor:
        return Nettack(seed=self.seed).surrogate_logits(self.setup.data)

    def analysis(self, attack: str, threat: AuditedThreat) -> dict[str, Any]:
        """What kind of changes an attack made. Predictions are those of Nettack's surrogate."""
        data, flips = self.setup.data, self.flips(attack, threat)
        if self.setup.relation is not None:
            if not any(p.added.numel() for p in flips):
                return {"enlargement": []}
            named = [
                {
                    **asdict(e),
                    "metapath": " ".join([*(k[0] for k in e.metapath), e.metapath[-1][2]]),
                }
                for e in perturbation_enlargement(data, flips, metapaths=self.setup.metapaths)
            ]
            return {"enlargement": named}
        found = asdict(analyze_changes(data, flips, self._surrogate_logits))
        for key in ("target_degrees", "gambit_degrees"):
            degrees = found.pop(key)
            found[f"median_{key[:-1]}"] = float(statistics.median_low(degrees)) if degrees else None
        return {key: value if value == value else None for key, value in found.items()}  # NaN


def default_attacks(setup: Setup, targeted: bool) -> tuple[str, str]:
    """For evasion and for poisoning: the strongest that this graph and every budget allow."""
    if setup.relation is not None:
        return "metapath-fgsm", "metapath-fgsm"
    if any(isinstance(t.changes, EdgeChanges) and t.changes.graph.directed for t in setup.threats):
        return "prbcd", "prbcd"
    if targeted:
        return "nettack", "nettack"
    try:
        Metattack.check_size(setup.data)
    except ValueError:
        return "prbcd", "prbcd"
    work = max((t.most for t in setup.threats if not t.needs_prbcd), default=0)
    work *= setup.graph.num_pairs
    return "prbcd", "metattack" if work <= AUTO_FLIP_PAIRS else "prbcd"
