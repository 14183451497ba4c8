"""Runs an audit's cells, each on one rank."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any

from .._progress import bar
from .._ranks import Ranks
from ._attacks import SharedAttacks
from ._measure import Tests
from ._results import FAILED, TRANSFERRED, Cell
from ._threats import AuditedThreat

Plan = list[tuple[str, AuditedThreat | None]]
"""Each test, with its threat if it has one."""


def share_attacks(
    by_seed: list[SharedAttacks], plan: Plan, settings: dict[str, Any], ranks: Ranks
) -> None:
    """Has each transferred attack made on one rank, for all. One process makes them as needed."""
    if ranks.count == 1:
        return
    wanted = [
        (name, threat)
        for test, threat in plan
        if threat and test in TRANSFERRED
        for name in by_seed[0].names(threat, settings[test])
    ]
    for attacks, which in list(product(by_seed, dict.fromkeys(wanted)))[ranks.rank :: ranks.count]:
        with suppress(Exception):  # each cell that needs it will fail, and say why
            attacks.flips(*which)
    for attacks in by_seed:
        for made in ranks.gathered(attacks.on_cpu()):
            attacks.made |= made


def run_cells(
    models: Iterable[tuple[str, Tests]],
    count: int,
    plan: Plan,
    settings: dict[str, Any],
    ranks: Ranks,
    progress: bool | None,
) -> list[Cell]:
    """Every test of the plan, for each of ``count`` labelled models."""
    cells = {}
    with bar(None, "Audit", progress, total=count * len(plan)) as shown:
        for i, (label, tests) in enumerate(models):
            for j, (test, threat) in enumerate(plan):
                if (i + j) % ranks.count == ranks.rank:  # so that each gets every kind of test
                    shown.set_postfix_str(f"{label!r}, {test}")
                    found = _fields(tests, test, threat, settings.get(test))
                    place = threat.place() if threat else {}
                    cells[i, j] = Cell(label, tests.audited.seed, test, **place, **found)
                shown.update()
    cells = {place: cell for part in ranks.gathered(cells) for place, cell in part.items()}
    return [cells[place] for place in sorted(cells)]


def _fields(tests: Tests, test: str, threat: AuditedThreat | None, setting: Any) -> dict[str, Any]:
    audited = tests.audited
    try:
        model = audited.known_by, tests.is_floor
        key = model, tests.attacks.targets, test, threat and threat.threat, setting
        return audited.setup.store.result(key, lambda: tests.run(test, threat, setting))
    except Exception as error:
        return {"status": FAILED, "note": f"{type(error).__name__}: {error}"}
