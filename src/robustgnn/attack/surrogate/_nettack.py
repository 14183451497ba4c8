from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..._random import seeded
from ...graph import SimpleGraph, check_count
from ...threats import Changes, EdgeChanges, Edges, FeatureChanges, incoming
from ...threats._joint import JointChanges
from .._base import Finder, Found, Goal, PairAttack, Setting
from .._pairs import Pairs
from ._degree_test import EXHAUSTED, DegreeTest, check_cutoff
from ._feature_flips import FeatureFlips, check_binary
from ._flip_scores import FlipScores
from ._linear_gcn import Surrogate, looped


@dataclass(frozen=True, kw_only=True)
class Nettack(PairAttack):
    """The targeted attack of Zügner et al. (KDD 2018), on edges, 0/1 features or both.

    It trains a linearised GCN once. For each target, it then keeps making the edge flip that most
    lowers the margin of the target's true class under that surrogate. It isolates no node. Under
    ``Features``, it then makes the set of feature flips that lowers that margin most.

    Args:
        influencers: 0 flips the target's own pairs. Otherwise it leaves those and the target's
            features alone, and flips the pairs of this many neighbours: the threat's attackers
            first, and then those whose loss would cost the target the most.
        degree_cutoff: For the test that the degree distribution looks unchanged; None skips it.
        cooccurrence: Whether a node may only gain features that tend to occur with its own.
    """

    influencers: int = 0
    degree_cutoff: float | None = 0.004
    cooccurrence: bool = True

    scopes = ("targeted",)
    takes_directed = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("influencers", self.influencers, 0)
        check_cutoff(self.degree_cutoff)

    def surrogate_logits(self, data: Data) -> Tensor:
        """What the model that this attack aims at predicts on the clean graph."""
        graph = SimpleGraph.of(data)
        with seeded(self.seed), torch.inference_mode(False), torch.no_grad():
            surrogate = Surrogate(data, graph)
            return surrogate.logits(surrogate.ensemble()).to(graph.edges.device)

    def edge_changes(self, changes: Changes) -> EdgeChanges:
        if isinstance(changes.data, HeteroData):
            raise TypeError("Nettack takes a homogeneous 'Data' object. Use AdaptiveAttack")
        edges = None
        for part, _ in _parts(changes):
            if isinstance(part, EdgeChanges):
                edges = part
            elif not isinstance(part, FeatureChanges):
                raise TypeError(
                    f"Nettack flips edges and features, and got {changes.threat}. "
                    "Use AdaptiveAttack"
                )
            elif self.influencers and part.follows_aim:
                raise ValueError(
                    "With 'influencers', Nettack leaves the target's features alone. Name the "
                    "nodes to edit with Features(attackers=)"
                )
            else:
                check_binary(part)
        return edges or Edges(0).on(changes.data)

    def prepare(self, setting: Setting) -> Finder:
        pairs = self.pairs(setting)
        surrogate = Surrogate(setting.data, pairs.graph)
        weight = surrogate.ensemble()
        projected = surrogate.project(weight).double().numpy()
        clean = FlipScores(looped(pairs.graph, torch.float64).to_scipy(), projected)
        test = DegreeTest(clean.size - 1, self.degree_cutoff)
        scaled = weight.double().numpy() * surrogate.scale
        features = [
            FeatureFlips(part, scaled, self.cooccurrence, self.influencers > 0)
            for part, _ in _parts(setting.changes)
            if isinstance(part, FeatureChanges)
        ]

        def find(goal: Goal) -> Found:
            (target,), (label,) = (t.tolist() for t in setting.examples(goal, ""))
            if label >= projected.shape[1]:
                raise ValueError(f"Target {target} has class {label}, which no training node has")
            scores = clean.at(target, label)
            budget = pairs.changes.budget(target) if features else goal.budget
            done = self._greedy(scores, pairs, test, budget)
            found, notes = [], [EXHAUSTED] * (len(done) < budget)
            for part, start in _parts(goal.changes):
                if isinstance(part, FeatureChanges):
                    ids, more = features[0].best(part, scores)
                    notes += more
                else:
                    ids = pairs.flips(done, budget)
                found.append(ids + start)
            return Found(torch.cat(found), notes=notes)

        return find

    def _greedy(self, scores: FlipScores, pairs: Pairs, test: DegreeTest, budget: int) -> Tensor:
        """Makes the flips in ``scores``, and returns the ids of their pairs."""
        target, ends, graph = scores.target, [scores.target], pairs.graph
        if self.influencers:
            others = np.setdiff1d(scores.around(target), target)
            others = others[scores.margins(target)[others].argsort()]
            if (attackers := pairs.changes.attackers) is not None:
                others = others[np.argsort(~attackers.numpy(force=True)[others], kind="stable")]
            ends = others[: self.influencers].tolist()

        def done() -> Tensor:
            return graph.ids(graph.edges.new_tensor(scores.flips).view(-1, 2).t())

        for _ in range(budget):
            best, degree = (np.inf, 0, 0), scores.size - 1
            totals, levels = test.totals(degree), np.arange(degree.max() + 1)
            for a in ends:
                near = scores.around(a)
                allowed = test.allows(totals, degree[a, None], levels, 1)[degree]
                allowed[near] = test.allows(totals, degree[a, None], degree[near], -1)
                allowed[[a, target, *scores.partners(a)]] = False
                if pairs.is_limited:
                    fits = pairs.fits(done(), incoming(graph, a)).numpy(force=True)
                    allowed &= np.insert(fits, a, False)
                margins = np.where(allowed, scores.margins(a), np.inf)
                b = int(margins.argmin())
                best = min(best, (margins[b], a, b))
            if best[0] == np.inf:
                break
            scores.flip(*best[1:])
        return done()


def _parts(changes: Changes) -> list[tuple[Changes, int]]:
    """Each kind of change in a threat, with the first of its ids."""
    if isinstance(changes, JointChanges):
        return list(zip(changes.parts, changes.starts, strict=False))
    return [(changes, 0)]
