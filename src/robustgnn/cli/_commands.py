"""What ``audit``, ``attack`` and ``certify`` do."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .. import attack as attacks
from .. import evaluation
from .._ranks import Ranks
from ..certify import check_settings, randomized_smoothing
from ..tasks import node_list, task_for
from ..training import fit
from . import _data, _outputs, _threats
from ._factories import recipe

ATTACKS = {
    "adaptive": attacks.AdaptiveAttack,
    "prbcd": attacks.PRBCD,
    "metattack": attacks.Metattack,
    "nettack": attacks.Nettack,
    "metapath-fgsm": attacks.MetapathFGSM,
    "dice": attacks.DICE,
    "random": attacks.RandomFlips,
}

MODELS = {False: ["gcn", "graphsage", "robust"], True: ["han", "han-rohe", "han-robust"]}
"""For an audit, by whether the graph is heterogeneous. The other commands take the first."""


def audit(args: Namespace) -> None:
    _outputs.check_audit(args)
    data = _data.load(args)
    models = {name: recipe(name) for name in args.models or MODELS[isinstance(data, HeteroData)]}
    if args.trained:
        factories = [name for name in models if ":" in name]
        if not factories:
            raise ValueError(
                "--trained needs --models module:factory, which returns a trained model"
            )
        models |= {name: evaluation.build_model(models[name], data, 0) for name in factories}
    is_targeted = bool(args.targets) or args.attack == "nettack" or isinstance(data, HeteroData)
    report = evaluation.audit(
        models,
        data,
        metric=args.metric,
        class_weight=args.class_weight,
        relation=args.relation,
        seeds=args.seeds,
        budgets=args.budgets,
        threats=args.threats and [_threats.threat(t, data, is_targeted) for t in args.threats],
        inductive=args.inductive,
        unseen=None if args.unseen is None else _threats.nodes(args.unseen, data),
        tests=args.tests,
        certify=args.certify and _noise(args),
        attack=args.attack,
        targets=args.targets,
        fit_options={"epochs": args.epochs} if args.epochs is not None else None,
        cache=args.out and args.out / "cache",
        distributed=args.distributed,
        progress=args.progress,
    )
    if Ranks(args.distributed).rank:
        return
    if args.out:
        for kind in _outputs.REPORTS:
            getattr(report, f"to_{kind}")(args.out / f"report.{kind}")
    print(report)
    if args.out:
        print(f"\nWrote {args.out / 'report.html'}, .json and .csv")
    if failed := report.failures:
        raise RuntimeError(f"{len(failed)} of {len(report.cells)} tests failed: {failed[0].note}")


def attack(args: Namespace) -> None:
    if args.distributed:
        raise ValueError("One attack is not shared among ranks. Run it without torchrun")
    _outputs.check_attack(args)
    data = _data.load(args)
    budget = args.budget
    if budget is None:
        budget = "degree" if args.targets else 0.05
    if args.out and args.targets:
        args.out.mkdir(parents=True, exist_ok=True)
    typed, options = isinstance(data, HeteroData), {"seed": args.seed, "progress": args.progress}
    name = "metapath-fgsm" if typed and args.attack == "adaptive" else args.attack
    call = ATTACKS[name](
        **options, **{"relation": args.relation} if name == "metapath-fgsm" else {}
    )
    call.changes(data, budget)
    if typed and not args.targets:
        raise ValueError("A heterogeneous graph is attacked one node at a time: pass --targets")
    task = task_for(data, None, args.metric)
    nodes = args.targets or task.labelled(data, "test_mask")[0].tolist()
    nodes = node_list(nodes, len(task.labels(data)))
    model, came_trained = _model(args, data)
    clean = evaluation.score(model, data, (), nodes, task=task)
    seen = None if args.attack == "metapath-fgsm" else model
    found: Any = call(data, budget, model=seen, targets=args.targets, task=task)
    flips = list(found.values()) if args.targets else [found]
    for p in flips if args.out else []:
        p.save(args.out / f"{p.target}.npz" if args.targets else args.out)
    print(*flips, f"{task.metric.title} on {len(nodes):,} nodes:", sep="\n")
    print(f"  clean     {clean:.1%}")
    print(f"  attacked  {evaluation.score(model, data, flips, task=task):.1%}")
    if args.attack == "metattack" and not came_trained:
        poisoned = found.apply(data)
        print(f"  retrained {evaluation.score(_model(args, poisoned)[0], poisoned, task=task):.1%}")


def certify(args: Namespace) -> None:
    _outputs.check_certify(args)
    data = _data.load(args)
    noise = {**_noise(args), "relation": args.relation}
    check_settings(args.p_add, args.p_del, args.alpha, 1)
    options = (
        {key: noise[key] for key in ("p_add", "p_del", "relation")} if args.train_with_noise else {}
    )
    model = _model(args, data, **options)[0]
    ranks = Ranks(args.distributed)
    if ranks.count > 1:  # training need not repeat exactly on another device
        model.load_state_dict(
            ranks.gathered({k: v.cpu() for k, v in model.state_dict().items()})[0]
        )
    rest = {name: getattr(args, name) for name in ("seed", "checkpoint", "distributed", "progress")}
    cert = randomized_smoothing(model, data, **noise, **rest)
    if ranks.rank:
        return
    if args.out:
        cert.save(args.out)
    print(cert)


def _noise(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("p_add", "p_del", "samples", "alpha")}


def _model(args: Namespace, data: Data, **options: Any) -> tuple[Module, bool]:
    """The trained model, and whether it came so from the user's file."""
    name = args.model or MODELS[isinstance(data, HeteroData)][0]
    if args.trained and ":" not in name:
        raise ValueError("--trained needs --model module:factory, which returns a trained model")
    source = recipe(name)
    build = partial(evaluation.build_model, source, data)
    if args.trained or isinstance(source, Module):
        return build(args.seed), True
    task = task_for(data, None, args.metric, args.class_weight)
    if ":" in name and evaluation.returns_trained(build, data, task):
        raise ValueError(
            f"{name} returns a model that is trained already. Pass --trained to judge it as it is, "
            "or let it return a new one"
        )
    model = build(args.seed)
    options |= {"seed": args.seed, "epochs": args.epochs, "progress": args.progress}
    fit(model, data, task=task, **options)
    return model, False
