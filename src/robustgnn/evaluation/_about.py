"""What a report tells beside its cells: the settings, a constant predictor, and the changes."""

from __future__ import annotations

import math
from collections.abc import Container
from contextlib import suppress
from typing import Any

from ..graph import is_collated
from ..tasks import NodeClassification
from ._attacks import SharedAttacks
from ._audited import ModelSource
from ._homophily import homophily_ratio
from ._results import CHECKPOINT, INSTANCE, NOT_APPLICABLE, OK, TRANSFERRED, Cell
from ._schedule import Plan
from ._threats import KINDS, AuditedThreat


def about(
    by_seed: list[SharedAttacks],
    sources: dict[str, ModelSource],
    plan: Plan,
    settings: dict[str, Any],
    targets_are_drawn: bool,
    drawn_from: str | None,
) -> dict[str, Any]:
    """:attr:`Report.about`. An inductive audit's scored nodes are ``drawn_from`` a mask."""
    setup, count = by_seed[0].setup, len(by_seed[0].nodes)
    is_nodes = isinstance(setup.task, NodeClassification)
    ratio = homophily_ratio(setup.data) if is_nodes and not setup.relation else math.nan
    unit = "nodes" if is_nodes else "graphs" if is_collated(setup.data) else "examples"
    if by_seed[0].targets is None:
        scored = f"{'' if drawn_from else 'the '}{count:,} {unit} of {drawn_from or setup.mask}"
    elif targets_are_drawn:
        scored = f"{count} random {unit} of {drawn_from or setup.mask}, each attacked alone"
    else:
        scored = f"{count} given {unit}, each attacked alone"
    transferred = [
        (test, threat, names)
        for test, threat in plan
        if threat and test in TRANSFERRED and (names := by_seed[0].names(threat, settings[test]))
    ]
    attacks = {test: names[0] for test, _, names in transferred}
    attacks |= {test: names[0] for test, threat, names in transferred if not threat.needs_prbcd}
    stand_ins = (threat.label for test, threat, names in transferred if names[0] != attacks[test])
    kinds = {}
    for label, source in sources.items():
        with suppress(Exception):  # its cells say what went wrong
            kinds[label] = source.kind
    return {
        "nodes": setup.graph.num_nodes,
        **({"graphs": len(setup.data.y)} if is_collated(setup.data) else {}),
        "edges": len(setup.graph.edges),
        "graph": setup.graph.fingerprint,
        "relation": setup.relation and list(setup.relation),
        "homophily": None if math.isnan(ratio) else ratio,
        "scored": scored,
        "scored_nodes": [attacks.nodes for attacks in by_seed],
        "seeds": [attacks.seed for attacks in by_seed],
        "inductive": bool(drawn_from) if is_nodes else None,
        "attacks": attacks,
        "prbcd_stands_in": list(dict.fromkeys(stand_ins)),
        "poisoning_adapts": settings["poisoning"].adaptive is not None,
        "smoothing": settings["certified"],
        **setup.scoring.about(),
        "threats": [threat.about() for threat in setup.threats],
        "training": kinds,
    }


def untested(threats: list[AuditedThreat], cells: list[Cell]) -> list[str]:
    """The kinds of threat under which none of these cells has a figure."""
    met = {cell.threat_label for cell in cells if cell.status == OK}
    return [kind for kind in KINDS if not any(t.label in met and kind in t.kinds for t in threats)]


def may_have_seen(training: dict[str, str], vouched: Container[str]) -> list[str]:
    """The models that came trained, and whose unseen nodes the user did not name."""
    trained = (label for label, kind in training.items() if kind in (INSTANCE, CHECKPOINT))
    return [label for label in trained if label not in vouched]


def constant_cell(label: str, attacks: SharedAttacks) -> Cell:
    """How one answer for all does on this seed's scored nodes."""
    setup = attacks.setup
    labels = setup.task.labels(setup.data)[attacks.nodes]
    try:
        return Cell(label, attacks.seed, "clean", **setup.scoring.constant(labels))
    except Exception as error:  # a user's metric, such as a correlation, may be undefined
        return Cell(label, attacks.seed, "clean", status=NOT_APPLICABLE, note=str(error))


def changes(
    attacks: SharedAttacks, cells: list[Cell], plan: Plan, settings: dict[str, Any]
) -> list[dict[str, Any]]:
    """One seed's part of :attr:`Report.changes`, for the attacks that these cells used."""
    done = {(c.test, c.threat_label) for c in cells if (c.seed, c.status) == (attacks.seed, OK)}
    used = dict.fromkeys(
        (attacks.names(threat, settings[test])[0], threat)
        for test, threat in plan
        if threat and threat.flips_edges and test in TRANSFERRED and (test, threat.label) in done
    )
    return [
        {"attack": name, **threat.place(), "seed": attacks.seed, **attacks.analysis(name, threat)}
        for name, threat in used
    ]
