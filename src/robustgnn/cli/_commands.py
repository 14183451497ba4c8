"""What each command does."""

from __future__ import annotations

import importlib
import os
import platform
import sys
from argparse import Namespace
from functools import reduce
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .. import attack as attacks
from .. import datasets, evaluation, ops
from .._files import check_writable
from .._ranks import Ranks
from ..certify import check_settings, randomized_smoothing
from ..graph import simple_graph
from ..training import fit, labelled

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
    data = _data(args)
    report = evaluation.audit(
        {name: _recipe(name) for name in args.models or MODELS[isinstance(data, HeteroData)]},
        data,
        relation=args.relation,
        seeds=args.seeds,
        budgets=args.budgets,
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
        for kind in ("json", "csv", "html"):
            getattr(report, f"to_{kind}")(args.out / f"report.{kind}")
    print(report)
    if args.out:
        print(f"\nWrote {args.out / 'report.html'}, .json and .csv")
    if failed := report.failures:
        raise RuntimeError(f"{len(failed)} of {len(report.cells)} tests failed: {failed[0].note}")


def attack(args: Namespace) -> None:
    if args.distributed:
        raise ValueError("One attack is not shared among ranks. Run it without torchrun")
    data, budget = _data(args), args.budget
    if budget is None:
        budget = "degree" if args.targets else 0.05
    if args.out and args.targets:
        args.out.mkdir(parents=True, exist_ok=True)
    elif args.out:
        _check_output(args, args.out)
    typed, options = isinstance(data, HeteroData), {"seed": args.seed, "progress": args.progress}
    name = "metapath-fgsm" if typed and args.attack == "adaptive" else args.attack
    call = ATTACKS[name](
        **options, **{"relation": args.relation} if name == "metapath-fgsm" else {}
    )
    call.read(data)
    if typed and not args.targets:
        raise ValueError("A heterogeneous graph is attacked one node at a time: pass --targets")
    model = _model(args, data)
    seen = None if args.attack == "metapath-fgsm" else model
    found: Any = call(data, budget, model=seen, targets=args.targets)
    flips = list(found.values()) if args.targets else [found]
    for p in flips if args.out else []:
        p.save(args.out / f"{p.target}.npz" if args.targets else args.out)
    nodes = list(found) if args.targets else labelled(data, "test_mask")[0].tolist()
    print(*flips, f"Accuracy on {len(nodes):,} nodes:", sep="\n")
    print(f"  clean     {evaluation.accuracy(model, data, (), nodes, relation=args.relation):.1%}")
    print(f"  attacked  {evaluation.accuracy(model, data, flips):.1%}")
    if args.attack == "metattack" and not args.trained:
        poisoned = found.apply(data)
        print(f"  retrained {evaluation.accuracy(_model(args, poisoned), poisoned):.1%}")


def certify(args: Namespace) -> None:
    data, noise = _data(args), {**_noise(args), "relation": args.relation}
    check_settings(args.p_add, args.p_del, args.alpha, 1)
    if args.out:
        _check_output(args, args.out)
    options = (
        {key: noise[key] for key in ("p_add", "p_del", "relation")} if args.train_with_noise else {}
    )
    model = _model(args, data, **options)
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


def info(_: Namespace) -> None:
    print(f"{'python':<17}{platform.python_version()}")
    required = "robustgnn", "torch", "torch-geometric", "numpy", "scipy", "numba"
    for name in (*required, "triton", "torch-scatter", "torch-sparse", "matplotlib"):
        found = next(iter(metadata.distributions(name=name)), None)
        print(f"{name:<17}{found.version if found else 'not installed'}")
    devices = {f"cuda:{i}": torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())}
    for device, name in {"cpu": f"{torch.get_num_threads()} threads", **devices}.items():
        ops.weighted_sum(torch.ones(1, 1, device=device), torch.zeros(2, 1, device=device).long())
        print(f"{device:<17}{name}, {ops.last_backend()} back end")


def _noise(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("p_add", "p_del", "samples", "alpha")}


def _check_output(args: Namespace, path: Path) -> None:
    if check_writable(path) == Path(args.data).resolve():
        raise ValueError(f"--out names the input, {path}")


def _data(args: Namespace) -> Data:
    known = datasets.names()
    if args.data == "synthetic":
        data = datasets.synthetic(300, degree=4, num_features=16)
    elif args.data.lower() in known:
        data = datasets.load(args.data)
    elif Path(args.data).is_file():
        data = datasets.read_npz(args.data, undirected=not args.directed)
    else:
        raise FileNotFoundError(f"{args.data!r} is no file, nor one of {', '.join(known)}")
    simple_graph(data, args.relation)
    if args.distributed and args.device == "cuda":
        args.device = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return data.to(torch.empty(0, device=args.device).device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use the device {args.device!r}: {error}") from error


def _recipe(name: str) -> Any:
    where, colon, factory = name.rpartition(":")
    if not colon:
        return name
    path = Path(where)
    sys.path.insert(0, str(path.resolve().parent) if path.suffix == ".py" else os.getcwd())
    try:
        module = importlib.import_module(path.stem if path.suffix == ".py" else where)
        return reduce(getattr, factory.split("."), module)
    except Exception as error:
        raise ImportError(f"Cannot load {name}: {type(error).__name__}: {error}") from error


def _model(args: Namespace, data: Data, **options: Any) -> Module:
    name = args.model or MODELS[isinstance(data, HeteroData)][0]
    if args.trained and ":" not in name:
        raise ValueError("--trained needs --model module:factory, which returns a trained model")
    model = evaluation.build_model(_recipe(name), data, args.seed)
    if not args.trained:
        fit(model, data, seed=args.seed, epochs=args.epochs, progress=args.progress, **options)
    return model
