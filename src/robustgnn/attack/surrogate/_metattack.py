from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch_geometric.data import Data

from ...graph import check_option
from ...tasks import labelled
from ...threats import Budget, Changes, Threat
from .._base import Finder, Found, Goal, PairAttack, Setting
from ._degree_test import EXHAUSTED, DegreeTest, check_cutoff
from ._linear_gcn import Surrogate
from ._meta_gradient import MetaGradient, best_flip

MAX_NODES = 50_000
MAX_STORED = 250_000_000
"""Nodes × training nodes. Two matrices of that size are held."""


@dataclass(frozen=True, kw_only=True)
class Metattack(PairAttack):
    """The global poisoning attack of Zügner and Günnemann (ICLR 2019).

    For each flip it trains a linearised GCN afresh, differentiates the attacker's loss through
    that training, and flips the pair with the largest gradient. It reads the training labels
    only, and isolates no node. A flip takes time quadratic in the number of nodes.

    Args:
        variant: ``"self"`` raises the loss of the unlabelled nodes against the surrogate's own
            clean predictions (Meta-Self); ``"train"`` that of the training nodes (Meta-Train).
        degree_cutoff: For the test that the degree distribution looks unchanged; None skips it.
    """

    variant: str = "self"
    degree_cutoff: float | None = 0.004

    scopes = ("global",)
    takes_directed = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option("variant", self.variant, ("self", "train"))
        check_cutoff(self.degree_cutoff)

    @staticmethod
    def check_size(data: Data) -> None:
        count, known = data.num_nodes, len(labelled(data, "train_mask")[0])
        if count > MAX_NODES or count * known > MAX_STORED:
            raise ValueError(
                f"Metattack scores every pair for every flip. It takes up to {MAX_NODES:,} nodes, "
                f"and {MAX_STORED:,} nodes × training nodes; got {count:,} and {count * known:,}. "
                "Use PRBCD"
            )

    def changes(self, data: Any, threat: Threat | Budget) -> Changes:
        if isinstance(data, Data):
            self.check_size(data)  # first, since reading a large graph takes seconds
        return super().changes(data, threat)

    def prepare(self, setting: Setting) -> Finder:
        pairs = self.pairs(setting)
        clean = pairs.graph
        surrogate = Surrogate(setting.data, clean)
        nodes, labels = surrogate.train, surrogate.labels
        if self.variant == "self":
            nodes = (~setting.data.train_mask).nonzero().flatten().cpu()
            labels = surrogate.logits(surrogate.ensemble())[nodes].argmax(1)
            if len(nodes) == 0:
                raise ValueError("Every node is a training node: use variant='train'")
        test = DegreeTest(clean.degree.numpy(force=True), self.degree_cutoff)

        def find(goal: Goal) -> Found:
            done = clean.edges[:0]
            for _ in self.steps(goal.budget, goal):
                graph = clean.flipped(done)
                gradient = MetaGradient(surrogate, graph, nodes, labels, surrogate.initial())
                fits = partial(pairs.fits, done) if pairs.is_limited else None
                best = best_flip(gradient, graph, test, done, fits)
                del gradient  # before the next is made
                if best is None:
                    return Found(pairs.flips(done, goal.budget), notes=[EXHAUSTED])
                done = torch.cat([done, best])
            return Found(pairs.flips(done, goal.budget))

        return find
