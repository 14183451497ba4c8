"""The attacks that an audit transfers to every model, and the nodes that it scores."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import torch
from torch_geometric.data import Data

from ..attack import (
    AdaptiveAttack,
    Attack,
    MetapathFGSM,
    Metattack,
    Nettack,
    Perturbation,
    TransferredPRBCD,
    select_targets,
)
from ..graph import Relation, SimpleGraph
from ..tasks import classes, labelled, node_list
from ._enlargement import perturbation_enlargement
from ._homophily import analyze_changes
from ._store import Store

AUTO_FLIP_PAIRS = 2e10
"""Flips × node pairs: past this, which takes some ten minutes, Metattack runs on request only."""


class SharedAttacks:
    """One seed's attacks, each made once. A targeted attack has a graph for each target."""

    def __init__(
        self,
        data: Data,
        graph: SimpleGraph,
        mask: str,
        targets: Any,
        seed: int,
        store: Store,
        progress: bool | None,
        metapaths: Any = None,
    ) -> None:
        self.data, self.mask, self.seed, self.store = data, mask, seed, store
        self.relation = graph.key if isinstance(graph, Relation) else None
        self.metapaths = metapaths
        self.options: dict[str, Any] = {"seed": seed, "progress": progress}
        if isinstance(targets, int):
            targets = select_targets(data, targets, mask=mask, seed=seed)
        self.targets = None if targets is None else node_list(targets, graph.num_nodes)
        self.nodes = labelled(data, mask)[0].tolist() if self.targets is None else self.targets
        if not self.nodes or (classes(data)[self.nodes] < 0).any():
            raise ValueError("Expected 'targets' to be at least one node, each with a label")
        self.made: dict[Any, list[Perturbation]] = {}

    def flips(self, attack: str, budget: Any) -> list[Perturbation]:
        key = attack, budget, type(budget).__name__, self.seed, self.targets and tuple(self.targets)
        if key not in self.made:
            run = cache(partial(self._run, attack, budget))
            if self.targets is None:
                made = [self.store.perturbation((*key, None), run)]
            else:
                makers = {v: partial(lambda v: run()[v], v) for v in self.targets}
                made = [self.store.perturbation((*key, v), make) for v, make in makers.items()]
            self.made[key] = made
        return self.made[key]

    def on_cpu(self) -> dict[Any, list[Perturbation]]:
        """What has been made, to send to other ranks."""
        return {
            key: [replace(p, added=p.added.cpu(), removed=p.removed.cpu()) for p in flips]
            for key, flips in self.made.items()
        }

    def adaptive(self, options: dict[str, Any]) -> Attack:
        if self.relation is None:
            return AdaptiveAttack(mask=self.mask, **self.options, **options)
        return MetapathFGSM(
            relation=self.relation, metapaths=self.metapaths, **self.options, **options
        )

    def _run(self, attack: str, budget: Any) -> Any:
        if self.relation is not None:
            return self.adaptive({})(self.data, budget, targets=self.targets)
        calls = {"metattack": Metattack, "nettack": Nettack}
        call: Any = calls.get(attack, partial(TransferredPRBCD, mask=self.mask))
        return call(**self.options)(self.data, budget, targets=self.targets)

    def scored(self, perturbation: Perturbation) -> list[int]:
        return self.nodes if perturbation.target is None else [perturbation.target]

    def analysis(self, attack: str, budget: Any) -> dict[str, Any]:
        """Predictions are those of Nettack's surrogate."""
        if self.relation is not None:
            flips = self.flips(attack, budget)
            added = any(p.added.numel() for p in flips)
            grown = (
                perturbation_enlargement(self.data, flips, metapaths=self.metapaths)
                if added
                else []
            )
            named = [
                {
                    **asdict(e),
                    "metapath": " ".join([*(k[0] for k in e.metapath), e.metapath[-1][2]]),
                }
                for e in grown
            ]
            return {"enlargement": named}
        predicted = Nettack(seed=self.seed).surrogate_logits(self.data)
        found = asdict(analyze_changes(self.data, self.flips(attack, budget), predicted))
        for key in ("target_degrees", "gambit_degrees"):
            found[f"median_{key[:-1]}"] = float(torch.tensor(found.pop(key)).double().median())
        return {key: value if value == value else None for key, value in found.items()}  # NaN


def default_attacks(data: Data, graph: SimpleGraph, targeted: bool, flips: int) -> tuple[str, str]:
    """For evasion and for poisoning: the strongest that this graph allows."""
    if isinstance(graph, Relation):
        return "metapath-fgsm", "metapath-fgsm"
    if graph.directed:
        return "prbcd", "prbcd"
    if targeted:
        return "nettack", "nettack"
    try:
        Metattack.check_size(data)
    except ValueError:
        return "prbcd", "prbcd"
    return "prbcd", "metattack" if flips * graph.num_pairs <= AUTO_FLIP_PAIRS else "prbcd"
