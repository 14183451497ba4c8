from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from torch_geometric.data import Data, HeteroData

from .. import ops
from .._files import FilePath
from .._ranks import Ranks
from ..certify import check_settings
from ..graph import (
    Relation,
    RelationName,
    check_count,
    check_metapaths,
    check_option,
    default_metapaths,
    features,
    node_store,
    simple_graph,
)
from ..tasks import labelled
from ..threats import Edges
from ..training import fit
from ._attacks import SharedAttacks, default_attacks
from ._audited import AuditedModel, Recipe, check_recipe
from ._homophily import homophily_ratio
from ._measure import Tests
from ._report import Report
from ._results import ATTACKED, OK, Cell
from ._schedule import run_cells, share_attacks
from ._store import Store

TESTS = ATTACKED
ATTACKS = ("metattack", "nettack", "prbcd", "metapath-fgsm")
_SMOOTHING: dict[str, Any] = {"p_add": 0.001, "p_del": 0.4, "samples": 10_000, "alpha": 0.01}


def audit(
    models: Mapping[str, Recipe] | Iterable[Recipe] | Recipe,
    data: Data | HeteroData,
    *,
    seeds: int | Iterable[int] = 3,
    budgets: Any = None,
    tests: Iterable[str] | None = None,
    certify: bool | Mapping[str, Any] = False,
    attack: str | None = None,
    targets: Any = None,
    mask: str = "test_mask",
    relation: RelationName = None,
    metapaths: Any = None,
    fit_options: Mapping[str, Any] | None = None,
    adaptive_options: Mapping[str, Any] | None = None,
    cache: FilePath | None = None,
    distributed: bool = False,
    progress: bool | None = None,
) -> Report:
    """Trains each model, attacks it, and sets it beside a model that ignores the graph.

    Args:
        models: Names from :func:`robustgnn.models.names`, or functions that make a new, untrained
            model from nothing or from ``(in_channels, out_channels)``; in a dict, to label them.
        data: The raw graph, with ``x``, ``y`` and the three masks.
        seeds: How many, or which. They vary the weights, the attacks and any random targets.
        budgets: One or several, as for an attack; by default 5%, or each target's degree.
        tests: Of ``"evasion"``, ``"poisoning"`` and ``"adaptive"``. Clean accuracy always runs.
            By default all, but for ``HeteroData`` no poisoning, which would train for each target.
        certify: True, or any of ``p_add``, ``p_del``, ``samples`` and ``alpha``.
        attack: What evasion and poisoning transfer from a GCN: ``"prbcd"``, ``"metattack"`` or
            ``"nettack"``. By default the strongest that suits the test and the graph.
            ``HeteroData`` has ``"metapath-fgsm"``, from a HAN.
        targets: Attack and score single nodes: this many random ones, or these ids. Poisoning
            then trains once for each. ``"nettack"`` and ``HeteroData`` imply 60.
        mask: The nodes to score, or to draw the targets from.
        relation: Of ``HeteroData``, the edge type to attack and certify; by default the largest at
            the labelled type.
        metapaths: Of ``HeteroData``, for the models by name and the surrogate; by default
            :func:`robustgnn.graph.default_metapaths`.
        fit_options: For :func:`robustgnn.fit`.
        adaptive_options: For :class:`robustgnn.attack.AdaptiveAttack`, or ``MetapathFGSM``.
        cache: A folder that gets each result as it is finished. A later call takes from it those
            whose model, data and settings are the same.
        distributed: Share the attacks and the cells among the ranks of ``torch.distributed``. All
            make the same call, and get the report that one process would.
        progress: Show bars; by default, on a terminal.
    """
    (recipes, floor), graph = _with_floor(models, data), simple_graph(data, relation)
    nodes, typed = node_store(data), isinstance(graph, Relation)
    ranks = Ranks(distributed)
    progress = False if ranks.rank else progress
    ops.check_features(nodes.get("x"))
    if typed or metapaths:
        metapaths = check_metapaths(metapaths or default_metapaths(data))
    for name in ("train_mask", "val_mask", mask):
        labelled(data, name)
    check_option("attack", attack, (None, *(ATTACKS[-1:] if typed else ATTACKS[:-1])))
    seeds, options = _seed_list(seeds), dict(fit_options or {})
    inspect.signature(fit).bind(None, None, seed=0, progress=None, **options)
    targets = 60 if targets is None and (typed or attack == "nettack") else targets
    if targets is not None and attack == "metattack":
        raise ValueError("Metattack is a global attack: leave 'targets' out, or use 'nettack'")
    budgets = _budget_list(budgets, data, relation, targets is not None)
    most = max(
        Edges(budget, relation=relation).on(data).budget(None if targets is None else 0)
        for budget in budgets
    )
    defaults = default_attacks(data, graph, targets is not None, most)
    settings: dict[str, Any] = {
        "evasion": attack or defaults[0],
        "poisoning": attack or defaults[1],
        "adaptive": dict(sorted((adaptive_options or {}).items())),
        "certified": _smoothing(certify),
    }
    tests = [t for t in TESTS if not (typed and t == "poisoning")] if tests is None else tests
    tests = [tests] if isinstance(tests, str) else list(tests)
    for test in tests:
        check_option("tests", test, ("clean", *TESTS))
    plan: list[Any] = [(test, budget) for test in TESTS if test in tests for budget in budgets]
    plan = [("clean", None), *plan, *[("certified", None)] * bool(settings["certified"])]

    masks = nodes.train_mask, nodes.val_mask, nodes.get("test_mask"), nodes[mask]
    store = Store(
        cache,
        graph.fingerprint,
        *features(data),
        nodes.y,
        *masks,
        sorted(options.items()),
        metapaths,
    )
    threats = [
        SharedAttacks(data, graph, mask, targets, seed, store, progress, metapaths)
        for seed in seeds
    ]
    threats[0].adaptive(settings["adaptive"])
    ranks.check_same(
        (graph.fingerprint, list(recipes), seeds, plan, settings), "graph and settings"
    )
    options["progress"] = progress
    subjects = (
        (
            name,
            Tests(
                AuditedModel(recipe, data, graph, threat.seed, options, store, metapaths),
                threat,
                name == floor,
            ),
        )
        for threat in threats
        for name, recipe in recipes.items()
    )
    if recipes.keys() != {floor}:
        share_attacks(
            threats, [(settings[t], budget) for t, budget in plan if t in TESTS[:2]], ranks
        )
    cells = run_cells(subjects, len(seeds) * len(recipes), plan, settings, ranks, progress)
    changes = [change for threat in threats for change in _changes(threat, cells, settings, floor)]
    ratio, count = math.nan if typed else homophily_ratio(data), len(threats[0].nodes)
    drawn = f"{count} random nodes of {mask}, each attacked alone"
    chosen = drawn if isinstance(targets, int) else f"{count} given nodes, each attacked alone"
    about = {
        "nodes": graph.num_nodes,
        "edges": len(graph.edges),
        "graph": graph.fingerprint,
        "relation": threats[0].relation and list(threats[0].relation),
        "homophily": None if math.isnan(ratio) else ratio,
        "scored": f"the {count:,} nodes of {mask}" if targets is None else chosen,
        "scored_nodes": [threat.nodes for threat in threats],
        "seeds": seeds,
        "attacks": {test: settings[test] for test in TESTS[:2] if test in tests},
        "smoothing": settings["certified"],
    }
    return Report(cells, floor, about, changes)


def _changes(
    threat: SharedAttacks, cells: list[Cell], settings: dict[str, Any], floor: str
) -> list[Any]:
    done = (c for c in cells if (c.seed, c.status) == (threat.seed, OK) and c.model != floor)
    made = dict.fromkeys((settings[c.test], c.budget) for c in done if c.test in TESTS[:2])
    return [
        {"attack": attack, "budget": budget, "seed": threat.seed, **threat.analysis(attack, budget)}
        for attack, budget in made
    ]


def _with_floor(models: Any, data: Any) -> tuple[dict[str, Recipe], str]:
    if not isinstance(models, Mapping):
        listed = [models] if isinstance(models, str) or callable(models) else list(models)
        labels = [m if isinstance(m, str) else getattr(m, "__name__", "model") for m in listed]
        models = dict(zip(labels, listed, strict=True))
        if len(models) < len(listed):
            raise ValueError(f"Two models have the same label, among {labels}. Pass a dict")
    recipes = {str(name): recipe for name, recipe in models.items()}
    for recipe in recipes.values():
        check_recipe(recipe, data)
    floor = next((name for name, recipe in recipes.items() if recipe == "mlp"), "mlp")
    while recipes.setdefault(floor, "mlp") != "mlp":
        floor += " (floor)"
    return recipes, floor


def _seed_list(seeds: Any) -> list[int]:
    listed = list(range(seeds) if isinstance(seeds, Integral) else dict.fromkeys(seeds))
    check_count("seeds", len(listed))
    for seed in listed:
        check_count("seed", seed, 0)
    return list(map(int, listed))


def _budget_list(budgets: Any, data: Any, relation: Any, targeted: bool) -> list[Any]:
    if budgets is None:
        return ["degree" if targeted else 0.05]
    listed: list[Any] = [budgets] if isinstance(budgets, str | Real) else list(budgets)
    check_count("budgets", len(listed))
    for budget in listed:
        if (
            not Edges(budget, relation=relation).on(data).budget(0 if targeted else None)
            and budget != "degree"
        ):
            raise ValueError(f"A budget of {budget} is no flip")
    plain = (
        int(b) if isinstance(b, Integral) else b if b == "degree" else float(b) for b in listed
    )
    return list(dict.fromkeys(plain))


def _smoothing(certify: bool | Mapping[str, Any]) -> dict[str, Any] | None:
    if not isinstance(certify, Mapping):
        return dict(_SMOOTHING) if certify else None
    for name in certify:
        check_option("certify", name, tuple(_SMOOTHING))
    merged = {**_SMOOTHING, **certify}
    check_settings(merged["p_add"], merged["p_del"], merged["alpha"], 1)
    check_count("samples", merged["samples"])
    return {name: type(default)(merged[name]) for name, default in _SMOOTHING.items()}
