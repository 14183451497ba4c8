"""Training, each attack, a certificate and an audit, on any device."""

import copy
from functools import cache, partial

import torch
from torch_geometric import nn as pyg

from robustgnn import attack, audit, fit, harden, models
from robustgnn.certify import randomized_smoothing
from robustgnn.evaluation import score
from robustgnn.threats import Edges, Features, Injection
from tests import hetero
from tests.victims import attributed, small

MODELS = {
    "gcn": (lambda: models.create("gcn", 10, 3), small),
    "robust": (lambda: models.create("robust", 10, 3, epochs=10), small),
    "attributed": (lambda: pyg.GAT(10, 8, 2, 3, edge_dim=3), attributed),
    "han-robust": (lambda: hetero.create("han-robust"), hetero.authors),
}
ATTACKS = {
    "random": (attack.RandomFlips(), "attributed"),
    "dice": (attack.DICE(), "gcn"),
    "nettack": (attack.Nettack(degree_cutoff=None), "gcn"),
    "metattack": (attack.Metattack(degree_cutoff=None), "gcn"),
    "prbcd": (attack.PRBCD(epochs=3, metric="roc_auc"), "attributed"),
    "adaptive": (attack.AdaptiveAttack(epochs=2), "robust"),
    "metapath-fgsm": (attack.MetapathFGSM(tries=2), "han-robust"),
}
THREATS = {
    "limits-and-features": Edges(6, per_node=1) + Features(1),
    "injection": Injection(3, 5),
}


@cache
def trained(name, device):
    """The model and its data on the device, and both on the CPU."""
    torch.manual_seed(0)
    make, graph = MODELS[name]
    model, data = make().to(device), graph().to(device)
    fit(model, data, epochs=10, lr=0.03, class_weight="balanced")
    return (model, data), (copy.deepcopy(model).to("cpu"), graph())


def training(name, device):
    there, here = trained(name, device)
    assert abs(score(*there) - score(*here)) < 0.04 and score(*here) > 0.5


def attacking(name, device):
    call, model_name = ATTACKS[name]
    (model, data), here = trained(model_name, device)
    for scope in call.scopes:
        found = call(data, 3, model=model, targets=[61] if scope == "targeted" else None)
        p = found[61] if scope == "targeted" else found
        assert 0 < len(p) <= 3 and p.added.device.type == torch.device(device).type
        assert abs(score(model, data, p) - score(*here, p)) < 0.03


def attacking_under(threat, device):
    (model, data), here = trained("gcn", device)
    p = attack.AdaptiveAttack(epochs=2)(data, threat, model=model)
    assert score(*here, p) < score(*here) and abs(score(model, data, p) - score(*here, p)) < 0.03


def certifying(name, device):
    there, here = (randomized_smoothing(*pair, 0.01, samples=5) for pair in trained(name, device))
    assert (there.votes - here.votes).abs().sum() <= 2


def auditing(device):
    options = {"seeds": 1, "budgets": 2, "attack": "metattack", "certify": {"samples": 3}}
    options |= {"fit_options": {"epochs": 10}, "adaptive_options": {"epochs": 2}}
    report = audit(["gcn"], small().to(device), **options)
    assert not report.failures, report.failures
    assert report.score("gcn", "adaptive").mean < report.score("gcn", "clean").mean


def hardening(device):
    torch.manual_seed(0)
    model, data = pyg.GCN(10, 8, 2, 3).to(device), small().to(device)
    fit(model, data, against=Edges(4), epochs=2)
    found = harden(model, data, Edges(6), epochs=10, lr=0.03)
    assert abs(score(found, data) - score(copy.deepcopy(found).to("cpu"), small())) < 0.04
    assert score(found, data) > 0.5


JOBS = {
    **{f"fit-{name}": partial(training, name) for name in MODELS},
    **{f"attack-{name}": partial(attacking, name) for name in ATTACKS},
    **{f"threat-{name}": partial(attacking_under, threat) for name, threat in THREATS.items()},
    **{f"certify-{name}": partial(certifying, name) for name in MODELS},
    "harden": hardening,
    "audit": auditing,
}
