"""Fits a guard to a trained node classifier."""

from __future__ import annotations

import copy
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import one_hot

from ...nn import BoundedLinear, Gate
from ...tasks import Predictor, forgetting
from ._choice import Scores, Validation
from ._hardened import Evidence, Guard, Hardened
from ._interface import Interface
from ._report import CLEAN, HardeningReport

_VOTES = 2.0, 0.0, 0.25, 0.5, 1.0, 1.4, 3.0, 5.0
_CAPS = 16.0, 2.0, 1.0, 0.5, 0.25
_MODELS = 0.25, 1.0, 2.0, 4.0, 16.0
_ROUNDS = 3


@torch.no_grad()
def guarded(model: Module, beliefs: Tensor, data: Any, validation: Validation) -> Hardened:
    """The model behind a guard that has learned these beliefs, at all but the validation nodes.
    Those then stand for new nodes. The gate is yet to be chosen."""
    task, x = validation.task, data.x
    predictor = Predictor(model.eval(), validation.data, task)
    with forgetting(predictor) as (logits, _):
        classes = logits.size(1)
    guard = Guard(Interface.of(predictor), x.size(1), classes).to(beliefs)
    rows = (~data.val_mask).nonzero().flatten()
    wanted, likeliest = beliefs[rows], beliefs[rows].argmax(1)
    own = BoundedLinear(x.size(1), classes).to(beliefs)
    own.adapt(x)
    sent, weights = copy.deepcopy(own), task.weights(likeliest, classes)
    own.solve(x, rows, wanted, weights=weights)
    sent.solve(x, rows, one_hot(likeliest, classes), penalty=0.3, weights=weights)
    both = {
        name: torch.cat([getattr(own, name), getattr(sent, name)]) for name in ("weight", "bias")
    }
    guard.linear.load_state_dict(own.state_dict() | both)
    guard.votes.shares.copy_(sent(x).softmax(1).mean(0))
    return Hardened(model, guard, HardeningReport())


def choose_gate(hardened: Hardened, validation: Validation) -> Scores | None:
    """Gives the guard its best gate, and returns the scores; None if no gate is accurate enough.

    In each round the gate that does best against all attacks so far is attacked itself. Only a gate
    that has been attacked can win, since attacks on others would flatter it.
    """
    guard = hardened.guard
    assert guard is not None
    clean = evidence(hardened, validation, validation.data)
    gates = [
        Gate(clean.own.size(1), *weights).to(clean.own)
        for weights in product(_VOTES, _CAPS, _MODELS)
        if weights[0] or weights[1] == _CAPS[-1]
    ]
    scores = {
        gate: {CLEAN: validation.score(gate(*clean))}
        for gate in gates
        if validation.is_accurate(gate(*clean))
    }
    if not scores:
        return None

    def meet(attacks: dict[str, Any]) -> None:
        for name, graph in attacks.items():
            found = evidence(hardened, validation, graph)
            for gate, own in scores.items():
                own[name] = min(own.get(name, torch.inf), validation.score(gate(*found)))

    def best(among: Any) -> Gate:
        return max(among, key=lambda gate: validation.merit(scores[gate]))

    meet(validation.plain_attacks)
    attacked: list[Gate] = []
    while len(attacked) < _ROUNDS and (gate := best(scores)) not in attacked:
        guard.gate = gate
        attacked.append(gate)
        meet(validation.attacked(hardened))
    guard.gate = best(attacked)
    return scores[guard.gate]


def calibrate(hardened: Hardened, validation: Validation) -> None:
    """Fits the probabilities to the validation nodes, in a way that leaves their score alone."""
    assert hardened.guard is not None
    gate, labels = hardened.guard.gate, validation.labels
    logits = gate(*evidence(hardened, validation, validation.data))
    if not validation.is_ranking or logits.size(1) == 2:  # else even a scale changes the ranks
        gate.calibrate(logits, lambda z: validation.task.loss(z, labels), validation.is_ranking)


@torch.no_grad()
def evidence(hardened: Hardened, validation: Validation, data: Any) -> Evidence:
    """The gate's inputs at the validation nodes of this version of the graph."""
    guard, model, task = hardened.guard, hardened.model, validation.task
    assert guard is not None

    def run(*args: Any, **kwargs: Any) -> Evidence:
        return guard.evidence(model(*args, **kwargs), args, kwargs)

    with forgetting(Predictor(model.eval(), validation.data, task)):
        found = Predictor(model, data, task).call(None, run)
    return Evidence._make(part[validation.examples] for part in found)
