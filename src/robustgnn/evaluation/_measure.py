"""What each test of an audit does. Each returns the fields of a :class:`Cell`."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..attack import Perturbation
from ..certify import Certificate, randomized_smoothing
from ..tasks import NodeClassification, frozen
from ._attacks import SharedAttacks
from ._audited import AuditedModel
from ._results import NOT_APPLICABLE, TRANSFERRED
from ._score import predictions
from ._threats import AuditedThreat

Fields = dict[str, Any]
_IN_NOTES = (
    "(AdaptiveAttack|MetapathFGSM|TransferredPRBCD|Metattack|Nettack|score):|The sample count|"
    "Every node abstains|The model keeps"
)
"""The warnings that the report repeats."""


def _not_applicable(why: str) -> Fields:
    return {"status": NOT_APPLICABLE, "note": why}


@dataclass(frozen=True)
class Tests:
    """The tests of one model with one seed."""

    audited: AuditedModel
    attacks: SharedAttacks
    is_floor: bool

    def run(self, test: str, threat: AuditedThreat | None, setting: Any) -> Fields:
        """``setting`` is the transferred attack's name, or the options of the adaptive attack or
        the certificate."""
        audited = self.audited
        flips_edges = threat is None or threat.flips_edges
        if test in TRANSFERRED and not (
            flips_edges and isinstance(audited.task, NodeClassification)
        ):
            return _not_applicable("the transferred attacks flip edges, against node classifiers")
        if audited.source.is_trained and test == "poisoning":
            return _not_applicable("it is never trained")
        if test == "clean":
            return self.clean()
        if self.is_floor and flips_edges:  # no edge reaches it
            return _not_applicable("") if test == "certified" else {**self.clean(), "details": {}}
        if test != "poisoning" and flips_edges and audited.ignores_graph:
            return _not_applicable("its output ignores the graph that is passed in")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _IN_NOTES)
            return getattr(self, test)(threat, setting)

    def clean(self) -> Fields:
        audited, setup, nodes = self.audited, self.audited.setup, self.attacks.nodes
        with frozen(audited.model, setup.data, audited.task) as held:
            logits, notes = held.clean, held.notes
        return {
            **setup.scoring.fields(logits[nodes], audited.task.labels(setup.data)[nodes]),
            "note": "; ".join(notes),
            "details": setup.scoring.collapse(logits[audited.task.split(setup.data, setup.mask)]),
        }

    def evasion(self, threat: AuditedThreat, attack: str) -> Fields:
        return self._evaded(threat, self.attacks.flips(attack, threat), attack)

    def poisoning(self, threat: AuditedThreat, attack: str) -> Fields:
        audited, flips = self.audited, self.attacks.flips(attack, threat)
        scored = []
        for perturbation in flips:
            data = perturbation.apply(audited.setup.data)
            nodes = self.attacks.nodes if perturbation.target is None else [perturbation.target]
            scored += predictions(audited.trained_on(data), data, (), nodes, audited.task)
        return self._attacked(threat, scored, flips, attack)

    def adaptive(self, threat: AuditedThreat, options: dict[str, Any]) -> Fields:
        audited, attacks = self.audited, self.attacks
        given: Any = {"model": audited.model, "targets": attacks.targets, "task": audited.task}
        found = attacks.adaptive(options)(audited.setup.data, threat.threat, **given)
        flips = list(found.values()) if isinstance(found, Mapping) else [found]
        return self._evaded(threat, flips, Counter(p.winner for p in flips).most_common(1)[0][0])

    def _evaded(self, threat: AuditedThreat, flips: list[Perturbation], attack: Any) -> Fields:
        audited, nodes = self.audited, self.attacks.nodes
        scored = predictions(audited.model, audited.setup.data, flips, nodes, audited.task)
        return self._attacked(threat, scored, flips, attack)

    def _attacked(
        self,
        threat: AuditedThreat,
        scored: list[tuple[Tensor, Tensor]],
        flips: list[Perturbation],
        attack: str | None,
    ) -> Fields:
        """The metric is taken over all the targets together, each on its own graph."""
        logits, labels = map(torch.cat, zip(*scored, strict=True))
        notes = dict.fromkeys(note for p in flips for note in p.notes)
        return {
            **self.audited.setup.scoring.fields(logits, labels),
            "note": "; ".join(note for note in notes if note not in threat.changes.notes),
            "details": {"attack": attack, "flips": sum(map(len, flips))},
        }

    def certified(self, _: None, options: dict[str, Any]) -> Fields:
        setup, nodes = self.audited.setup, self.attacks.nodes
        labels = setup.task.labels(setup.data).cpu()
        counted = torch.full_like(labels, -1)
        counted[nodes] = labels[nodes]
        cert = replace(self._certificate(options), labels=counted)
        logits = (cert.votes[nodes] + 0.5).log()
        decided = logits.clone()
        decided[cert.abstained[nodes], labels[nodes][cert.abstained[nodes]]] = -torch.inf
        radii = [radius if cert.accuracy else 0.0 for radius in cert.mean_radii]
        details = {"accumulated": cert.accumulated, "mean_radii": radii, "notes": cert.notes}
        limits = "the sample count limits some radii" * bool(cert.limited_by_samples.any())
        return {
            **setup.scoring.fields(logits, labels[nodes], decided),
            "note": limits if cert.accumulated and not cert.capped.any() else "; ".join(cert.notes),
            "details": {**details, "ratios": cert.ratios.tolist()},
        }

    def _certificate(self, options: dict[str, Any]) -> Certificate:
        audited, setup = self.audited, self.audited.setup
        path = setup.store.path("votes", audited.known_by, options)
        smooth = partial(
            randomized_smoothing,
            audited.model,
            setup.data,
            mask=setup.mask,
            relation=setup.relation,
            directed=(setup.graph.directed and setup.relation is None) or None,
            new_edge=setup.edges.view.given,
            task=audited.task,
            checkpoint=path,
            **self.attacks.options,
            **options,
        )
        try:
            return smooth()
        except ValueError as error:
            if path is None or path.name not in str(error):
                raise
            path.unlink()  # damaged, or of a model that was trained to other weights
            return smooth()
