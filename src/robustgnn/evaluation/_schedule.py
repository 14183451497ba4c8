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
from ._results import FAILED, Cell


def share_attacks(
    threats: list[SharedAttacks], attacks: list[tuple[str, Any]], ranks: Ranks
) -> None:
    """Has each transferred attack made on one rank, for all. One process makes them as needed."""
    if ranks.count == 1:
        return
    distinct = {(attack, budget, type(budget)): (attack, budget) for attack, budget in attacks}
    for threat, attack in list(product(threats, distinct.values()))[ranks.rank :: ranks.count]:
        with suppress(Exception):  # each cell that needs it will fail, and say why
            threat.flips(*attack)
    for threat in threats:
        for made in ranks.gathered(threat.on_cpu()):
            threat.made |= made


def run_cells(
    subjects: Iterable[tuple[str, Tests]],
    count: int,
    plan: list[tuple[str, Any]],
    settings: dict[str, Any],
    ranks: Ranks,
    progress: bool | None,
) -> list[Cell]:
    """Every test of the plan, for each of ``count`` subjects."""
    cells = {}
    with bar(None, "Audit", progress, total=count * len(plan)) as shown:
        for i, (name, tests) in enumerate(subjects):
            for j, (test, budget) in enumerate(plan):
                if (i + j) % ranks.count == ranks.rank:  # so that each gets every kind of test
                    shown.set_postfix_str(f"{name!r}, {test}")
                    found = _cell(tests, test, budget, settings.get(test))
                    cells[i, j] = Cell(name, tests.subject.seed, test, budget, **found)
                shown.update()
    cells = {place: cell for part in ranks.gathered(cells) for place, cell in part.items()}
    return [cells[place] for place in sorted(cells)]


def _cell(tests: Tests, test: str, budget: Any, setting: Any) -> dict[str, Any]:
    subject = tests.subject
    try:
        model, probe = subject.known_by
        key = model, subject.seed, tests.threat.targets, tests.is_floor, test, budget, setting
        return subject.store.result(key, probe, lambda: tests.run(test, budget, setting))
    except Exception as error:
        return {"status": FAILED, "note": f"{type(error).__name__}: {error}"}
