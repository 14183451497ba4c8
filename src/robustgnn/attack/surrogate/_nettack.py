from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from ..._random import seeded
from ...graph import SimpleGraph, check_count
from .._base import Finder, Found, Goal, PairAttack, Setting
from ._degree_test import EXHAUSTED, DegreeTest, check_cutoff
from ._flip_scores import FlipScores
from ._linear_gcn import Surrogate, looped


@dataclass(frozen=True, kw_only=True)
class Nettack(PairAttack):
    """The targeted attack of Zügner et al. (KDD 2018), on the graph's structure.

    It trains a linearised GCN once. For each target, it then keeps making the flip that most
    lowers the margin of the target's true class under that surrogate. It isolates no node.

    Args:
        influencers: 0 flips the target's own pairs. Otherwise it leaves those alone, and flips
            the pairs of this many neighbours: those whose loss would cost the target the most.
        degree_cutoff: For the test that the degree distribution looks unchanged; None skips it.
    """

    influencers: int = 0
    degree_cutoff: float | None = 0.004

    scopes = ("targeted",)
    takes_directed = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("influencers", self.influencers, 0)
        check_cutoff(self.degree_cutoff)

    def surrogate_logits(self, data: Data) -> torch.Tensor:
        """What the model that this attack aims at predicts on the clean graph."""
        graph = SimpleGraph.of(data)
        with seeded(self.seed), torch.inference_mode(False), torch.no_grad():
            surrogate = Surrogate(data, graph)
            return surrogate.logits(surrogate.ensemble()).to(graph.edges.device)

    def prepare_pairs(self, setting: Setting, graph: SimpleGraph) -> Finder:
        surrogate = Surrogate(setting.data, graph)
        projected = surrogate.project(surrogate.ensemble()).double().numpy()
        clean = looped(graph, torch.float64).to_scipy()
        scores = FlipScores(clean, projected)
        test = DegreeTest(scores.size - 1, self.degree_cutoff)

        def find(goal: Goal) -> Found:
            (target,), (label,) = (t.tolist() for t in setting.examples(goal, ""))
            if label >= projected.shape[1]:
                raise ValueError(f"Target {target} has class {label}, which no training node has")
            flips = self._greedy(scores.at(target, label), test, goal.budget)
            pairs = torch.tensor(flips, dtype=torch.long).view(-1, 2).t()
            return Found(graph.ids(pairs), notes=[EXHAUSTED] * (len(flips) < goal.budget))

        return find

    def _greedy(self, scores: FlipScores, test: DegreeTest, budget: int) -> list[tuple[int, int]]:
        target, ends = scores.target, [scores.target]
        if self.influencers:
            others = np.setdiff1d(scores.around(target), target)
            ends = others[scores.margins(target)[others].argsort()][: self.influencers].tolist()
        for _ in range(budget):
            best, degree = (np.inf, 0, 0), scores.size - 1
            totals, levels = test.totals(degree), np.arange(degree.max() + 1)
            for a in ends:
                near = scores.around(a)
                allowed = test.allows(totals, degree[a, None], levels, 1)[degree]
                allowed[near] = test.allows(totals, degree[a, None], degree[near], -1)
                allowed[[a, target, *scores.partners(a)]] = False
                margins = np.where(allowed, scores.margins(a), np.inf)
                b = int(margins.argmin())
                best = min(best, (margins[b], a, b))
            if best[0] == np.inf:
                break
            scores.flip(*best[1:])
        return scores.flips
