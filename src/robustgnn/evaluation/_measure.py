"""What each test of an audit does. Each returns the fields of a :class:`Cell`."""

from __future__ import annotations

import copy
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..attack import Perturbation
from ..certify import Certificate, randomized_smoothing
from ..graph import is_collated
from ..tasks import frozen
from ..threats import listed
from ._attacks import SharedAttacks, Transfer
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


def _with_own_ids(data: Any, injected: int) -> Any:
    """Fake nodes that are there in training are no strangers, so each needs an ``n_id``."""
    data, real = copy.copy(data), data.n_id[:-injected]
    data.n_id = torch.cat([real, real.max() + 1 + torch.arange(injected).to(real)])
    return data


@dataclass(frozen=True)
class Tests:
    """The tests of one model with one seed."""

    audited: AuditedModel
    attacks: SharedAttacks
    is_floor: bool
    _adapted: dict[str, list[Perturbation]] = field(default_factory=dict)

    def run(self, test: str, threat: AuditedThreat | None, setting: Any) -> Fields:
        """``setting`` is a :class:`Transfer`, or the options of the adaptive attack or the
        certificate."""
        audited = self.audited
        through_edges = threat is None or threat.acts_through_edges
        if threat and test in TRANSFERRED and not self.attacks.names(threat, setting):
            return _not_applicable("no attack is transferred for this task and threat")
        if audited.source.is_trained and test == "poisoning":
            return _not_applicable("it is never trained")
        if test == "clean":
            return self.clean()
        if self.is_floor and through_edges:  # no edge reaches it
            return _not_applicable("") if test == "certified" else {**self.clean(), "details": {}}
        if test != "poisoning" and through_edges and audited.ignores_graph:
            return _not_applicable("its output ignores the graph that is passed in")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _IN_NOTES)
            return getattr(self, test)(threat, setting)

    def clean(self) -> Fields:
        audited, setup, nodes = self.audited, self.audited.setup, self.attacks.nodes
        with frozen(audited.model, setup.data, audited.task) as held:
            logits, notes = held.clean, held.notes
        if is_collated(setup.data):  # a graph's logits must not depend on the others
            logits[nodes] = predictions(audited.model, setup.data, (), nodes, audited.task)[0][0]
        return {
            **setup.scoring.fields(logits[nodes], audited.task.labels(setup.data)[nodes]),
            "note": "; ".join(notes),
            "details": setup.scoring.collapse(logits[audited.task.split(setup.data, setup.mask)]),
        }

    def evasion(self, threat: AuditedThreat, setting: Transfer) -> Fields:
        (attack,) = self.attacks.names(threat, setting)
        return self._evaded(threat, self.attacks.flips(attack, threat), attack)

    def poisoning(self, threat: AuditedThreat, setting: Transfer) -> Fields:
        """The worst of several poisons. The details keep the figure of each."""
        attacks, metric = self.attacks, self.audited.setup.scoring.key
        poisons = {name: attacks.flips(name, threat) for name in attacks.names(threat, setting)}
        if setting.adaptive is not None and not (
            threat.acts_through_edges and self.audited.ignores_graph
        ):
            poisons["adaptive"] = self._adaptive_flips(threat, setting.adaptive)
        found = {name: self._poisoned(threat, flips, name) for name, flips in poisons.items()}
        figures = {name: {**each, **each["scores"]}[metric] for name, each in found.items()}
        worst = found[min(figures, key=figures.__getitem__)]
        return {**worst, "details": {**worst["details"], "poisons": figures}}

    def _poisoned(self, threat: AuditedThreat, flips: list[Perturbation], attack: str) -> Fields:
        audited, scored = self.audited, []
        for perturbation in flips:
            data = perturbation.apply(audited.setup.data)
            if perturbation.injected is not None and "n_id" in data:
                data = _with_own_ids(data, len(perturbation.injected))
            nodes = self.attacks.nodes if perturbation.target is None else [perturbation.target]
            scored += predictions(audited.trained_on(data), data, (), nodes, audited.task)
        return self._attacked(threat, scored, flips, attack)

    def adaptive(self, threat: AuditedThreat, options: dict[str, Any]) -> Fields:
        flips = self._adaptive_flips(threat, options)
        winners = Counter(p.winner for p in flips if p.winner)
        return self._evaded(threat, flips, max(winners, key=winners.__getitem__, default=None))

    def _adaptive_flips(self, threat: AuditedThreat, options: dict[str, Any]) -> list[Perturbation]:
        """Found once, for both the adaptive test and poisoning."""
        audited, attacks = self.audited, self.attacks
        if threat.label not in self._adapted:
            given: Any = {"model": audited.model, "targets": attacks.targets, "task": audited.task}
            found = attacks.adaptive(threat, options)(audited.setup.data, threat.threat, **given)
            self._adapted[threat.label] = listed(found)
        return self._adapted[threat.label]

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
