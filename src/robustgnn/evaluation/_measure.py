"""What each test of an audit does. Each returns the fields of a :class:`Cell`."""

from __future__ import annotations

import copy
import statistics
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from ..attack import Perturbation
from ..certify import randomized_smoothing
from ..graph import node_store
from ._attacks import SharedAttacks
from ._audited import AuditedModel
from ._results import NOT_APPLICABLE
from ._score import accuracy

Fields = dict[str, Any]
_IGNORES = {"status": NOT_APPLICABLE, "note": "its output ignores the graph that is passed in"}


@dataclass(frozen=True)
class Tests:
    """``setting`` is the transferred attack's name, or the options of the attack or certificate."""

    subject: AuditedModel
    threat: SharedAttacks
    is_floor: bool

    def run(self, test: str, budget: Any, setting: Any) -> Fields:
        if self.is_floor and test != "certified":  # no edge reaches it
            return self.clean()
        if test not in ("clean", "poisoning") and self.subject.ignores_graph:
            return {**_IGNORES, "note": ""} if self.is_floor else _IGNORES
        with warnings.catch_warnings():  # what they warn of goes in the cell's note
            warnings.filterwarnings(
                "ignore", "AdaptiveAttack:|MetapathFGSM:|The sample count|Every node abstains"
            )
            return getattr(self, test)(budget, setting)

    def clean(self, *_: Any) -> Fields:
        threat = self.threat
        return {
            "accuracy": accuracy(
                self.subject.model, threat.data, (), threat.nodes, relation=threat.relation
            )
        }

    def evasion(self, budget: Any, attack: str) -> Fields:
        return self._evaded(self.threat.flips(attack, budget), attack)

    def poisoning(self, budget: Any, attack: str) -> Fields:
        flips, scores = self.threat.flips(attack, budget), []
        for perturbation in flips:
            data = perturbation.apply(self.subject.data)
            model, nodes = self.subject.trained_on(data), self.threat.scored(perturbation)
            scores.append(accuracy(model, data, (), nodes, relation=self.threat.relation))
        return _attacked(scores, flips, attack)

    def adaptive(self, budget: Any, options: dict[str, Any]) -> Fields:
        threat = self.threat
        attack = threat.adaptive(options)
        found = attack(threat.data, budget, model=self.subject.model, targets=threat.targets)
        flips = [found] if isinstance(found, Perturbation) else list(found.values())
        return self._evaded(flips, Counter(p.winner for p in flips).most_common(1)[0][0])

    def _evaded(self, flips: list[Perturbation], attack: str | None) -> Fields:
        threat = self.threat
        return _attacked(
            [accuracy(self.subject.model, threat.data, flips, threat.nodes)], flips, attack
        )

    def certified(self, _: None, options: dict[str, Any]) -> Fields:
        subject, threat = self.subject, self.threat
        data = copy.copy(subject.data)
        store = node_store(data)
        store.test_mask = torch.zeros_like(store.train_mask)
        store.test_mask[threat.nodes] = True
        path = subject.store.path("votes", *subject.known_by, subject.seed, options)
        cert = randomized_smoothing(
            subject.model,
            data,
            checkpoint=path,
            relation=threat.relation,
            **threat.options,
            **options,
        )
        radii = [radius if cert.accuracy else 0.0 for radius in cert.mean_radii]
        details = {"accumulated": cert.accumulated, "mean_radii": radii, "notes": cert.notes}
        limits = "the sample count limits some radii" * bool(cert.limited_by_samples.any())
        return {
            "accuracy": cert.accuracy,
            "note": limits if cert.accumulated and not cert.capped.any() else "; ".join(cert.notes),
            "details": {**details, "ratios": cert.ratios.tolist()},
        }


def _attacked(scores: list[float], flips: list[Perturbation], attack: str | None) -> Fields:
    notes = dict.fromkeys(note for p in flips for note in p.notes)
    return {
        "accuracy": statistics.fmean(scores),
        "note": "; ".join(notes),
        "details": {"attack": attack, "flips": sum(map(len, flips))},
    }
