from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch_geometric.data import HeteroData

from .._files import FilePath
from .._ranks import Ranks
from ..graph import RelationName, check_option, holds_graphs
from ..tasks import MetricLike, NodeClassification, Task, task_for
from ..threats import Threat
from . import _about, _arguments, _inductive
from ._attacks import SharedAttacks, Transfer, default_attacks
from ._audited import AuditedModel, ModelSource
from ._measure import Tests
from ._recipes import Recipe, Train, add_floor, labelled_recipes, training_functions
from ._report import Report
from ._results import ATTACKED
from ._schedule import Plan, run_cells, share_attacks

TESTS = ATTACKED
ATTACKS = ("metattack", "nettack", "prbcd", "metapath-fgsm")


def audit(
    models: Mapping[str, Recipe] | Iterable[Recipe] | Recipe,
    data: Any,
    *,
    metric: MetricLike | None = None,
    class_weight: str | Sequence[float] | Tensor | None = None,
    task: Task | None = None,
    train: Train | Mapping[str, Train] | None = None,
    seeds: int | Iterable[int] = 3,
    budgets: Any = None,
    threats: Threat | Iterable[Threat] | None = None,
    inductive: bool = False,
    unseen: Any = None,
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
    """Attacks each model, and sets it beside an MLP and a constant predictor.

    Args:
        models: One or several; in a dict, to label them. A trained ``Module`` is judged as it is,
            and never altered. A name from :func:`robustgnn.models.names`, or a function that makes
            a new model from nothing or from ``(in_channels, out_channels)``, is trained for each
            seed and each poisoned graph.
        data: The raw graph, with ``x``, ``y``, ``train_mask``, the mask to score and, if you have
            one, ``val_mask``. Or graphs to classify, as for :func:`robustgnn.tasks.collate`.
        metric: What picks the best epoch, what the attacks lower, and what ranks the models; as
            for :func:`robustgnn.fit`. By default accuracy; but if over 70% of the scored nodes
            have one class, ROC-AUC, or balanced accuracy beyond two classes.
        class_weight: For the loss of :func:`robustgnn.fit`: ``"balanced"``, or one for each class.
        task: For anything but classifying nodes; see :class:`robustgnn.tasks.Task`.
        train: ``train(model, data)``, in place of :func:`robustgnn.fit`, for every model that a
            function makes; or a dict of them by label, which may also name a library model. It
            trains the model in place, or returns the trained one.
        seeds: How many, or which. They vary the weights, the attacks and any random targets.
        budgets: One or several, as for an attack; by default 5%, or each target's degree.
        threats: Such as ``[Edges(0.05), Features(2), Injection(60, 20)]``, beside or in place of
            ``budgets``. Each gets a worst case of its own.
        inductive: Keep the scored nodes out of training, so that no model wins by remembering its
            training graph. They are then at most a fifth of the graph, drawn from ``mask``.
        unseen: The nodes that the trained models never saw, as ids, a mask or a mask's name; or a
            dict of those by label. It implies ``inductive``, and only such nodes are scored.
            Without it, an inductive audit marks the trained models and ranks them apart.
        tests: Of ``"evasion"``, ``"poisoning"`` and ``"adaptive"``. The clean test always runs.
            By default all, but for ``HeteroData`` no poisoning, which would train for each target.
        certify: True, or any of ``p_add``, ``p_del``, ``samples`` and ``alpha``.
        attack: The only attack for evasion and poisoning, transferred from a GCN: ``"prbcd"``,
            ``"metattack"`` or ``"nettack"``; for ``HeteroData``, ``"metapath-fgsm"`` from a HAN.
            By default each test takes the strongest that suits the graph, and poisoning is the
            worst of that, the model's own adaptive attack and :class:`robustgnn.attack.Rewire`.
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
            whose data and settings are the same, and whose model behaves the same.
        distributed: Share the attacks and the cells among the ranks of ``torch.distributed``. All
            make the same call, and get the report that one process would.
        progress: Show bars; by default, on a terminal.
    """
    if of_graphs := holds_graphs(data):
        options = {"targets": targets, "attack": attack, "certify": certify, "unseen": unseen}
        data = _arguments.collated(data, mask, inductive=inductive, **options)
    task = task_for(data, task, metric, class_weight)
    ranks = Ranks(distributed)
    recipes = labelled_recipes(models, data)
    constant = "constant"
    while constant in recipes:
        constant += " (baseline)"
    if isinstance(task, NodeClassification) or (of_graphs and "train_mask" in data):
        floor = add_floor(recipes, "deepsets" if of_graphs else "mlp")
    elif str not in map(type, recipes.values()):
        floor = constant
    elif of_graphs:
        raise ValueError("A model by name needs training: pass {'train': ..., 'test': ...}")
    else:
        raise ValueError(f"The models by name classify nodes, and cannot do {type(task).__name__}")
    functions = training_functions(train, recipes)

    typed = isinstance(data, HeteroData)
    check_option("attack", attack, (None, *(ATTACKS[-1:] if typed else ATTACKS[:-1])))
    targets = 60 if targets is None and (typed or attack == "nettack") else targets
    if targets is not None and attack == "metattack":
        raise ValueError("Metattack is a global attack: leave 'targets' out, or use 'nettack'")
    seeds = _arguments.seed_list(seeds)
    vouched = _inductive.unseen_by_label(unseen, recipes)
    drawn_from = mask if inductive or unseen is not None else None
    if drawn_from:
        given = None if _arguments.is_count(targets) else targets
        given = _arguments.target_list(given, data, task, mask, 0)
        data = _inductive.with_scored_mask(data, task, mask, vouched.values(), given)
        mask = _inductive.SCORED_MASK
    aims = [_arguments.target_list(targets, data, task, mask, seed) for seed in seeds]
    setup = _arguments.make_setup(
        data,
        task,
        _arguments.choose_scoring(data, task, metric is not None, mask, aims),
        mask=mask,
        budgets=budgets,
        threats=threats,
        target=aims[0][0] if aims[0] else None,
        relation=relation,
        metapaths=metapaths,
        fit_options=fit_options,
        cache=cache,
        progress=False if ranks.rank else progress,
        is_inductive=bool(drawn_from),
    )
    defaults = default_attacks(setup, targets is not None)
    adaptive = dict(sorted((adaptive_options or {}).items()))
    settings: dict[str, Any] = {
        "evasion": Transfer(attack or defaults[0]),
        "poisoning": Transfer(attack) if attack else Transfer(defaults[1], adaptive),
        "adaptive": adaptive,
        "certified": _arguments.smoothing(certify),
    }
    attacked = [(t, k) for t in _arguments.attack_tests(tests, data, task) for k in setup.threats]
    attacked.sort(key=lambda cell: -1 if cell[1].flips_edges else setup.threats.index(cell[1]))
    plan: Plan = [("clean", None), *attacked]
    if settings["certified"]:
        plan.append(("certified", None))
    sources = {label: ModelSource(setup, r, functions.get(label)) for label, r in recipes.items()}
    by_seed = [SharedAttacks(setup, *pair) for pair in zip(seeds, aims, strict=True)]
    for threat in setup.threats:
        by_seed[0].adaptive(threat, adaptive)  # bad options fail now
    columns = [(test, threat and threat.label) for test, threat in plan]
    same = setup.graph.fingerprint, setup.scoring.key, list(recipes), seeds, columns, settings
    ranks.check_same((*same, drawn_from, by_seed[0].nodes), "graph and settings")

    if recipes.keys() != {floor}:
        share_attacks(by_seed, plan, settings, ranks)
    tested = (
        (label, Tests(AuditedModel(source, attacks.seed), attacks, label == floor))
        for attacks in by_seed
        for label, source in sources.items()
    )
    cells = run_cells(tested, len(seeds) * len(sources), plan, settings, ranks, setup.progress)
    above = [cell for cell in cells if cell.model != floor]
    about = _about.about(by_seed, sources, plan, settings, _arguments.is_count(targets), drawn_from)
    about["untested"] = _about.untested(setup.threats, above or cells)
    about["may_have_seen"] = _about.may_have_seen(about["training"], vouched) if drawn_from else []
    return Report(
        cells,
        floor,
        about,
        [found for attacks in by_seed for found in _about.changes(attacks, above, plan, settings)],
        [_about.constant_cell(constant, attacks) for attacks in by_seed],
    )
