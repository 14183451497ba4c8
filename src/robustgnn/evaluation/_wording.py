"""The sentences above and below an audit's tables."""

from __future__ import annotations

from textwrap import shorten
from typing import Any

from ._results import CHECKPOINT, FAILED, INSTANCE, NOT_APPLICABLE, OK, OWN_TRAINING
from ._tables import MAY_HAVE_SEEN, NOT_POISONED, ONE_CLASS, PARTLY_TESTED, Tables

_TRAINING = {
    OWN_TRAINING: "Trained by your own function: {}.",
    INSTANCE: "Judged as it is, with no training: {}.",
    CHECKPOINT: (
        "Judged as it is, since its factory returns a trained model: {}. To train it further, "
        "pass train=."
    ),
}
_MARKS = {
    PARTLY_TESTED: "Of fewer attacks than the others met, so it is not ranked with them.",
    NOT_POISONED: (
        "It has not met poisoning, so its worst case may flatter it. Compare it with the others "
        "column by column."
    ),
    MAY_HAVE_SEEN: (
        "It came trained, and may have seen the scored nodes, so it is ranked apart. Name the "
        "nodes that it never saw with unseen=, or --unseen."
    ),
}
_INDUCTIVE = {
    True: "Inductive: the scored nodes and their edges were absent from the audit's training.",
    False: "Not inductive: the scored nodes were in the training graph, without their labels.",
}


def summary(tables: Tables) -> list[str]:
    about, seeds = tables.about, len(tables.about["seeds"])
    spread = f"the mean ± standard deviation of {seeds} seeds" if seeds > 1 else "of one seed"
    relation = about.get("relation")
    nodes = "nodes to classify" if relation else "nodes"
    within = f" in {tuple(relation)}, the only relation attacked" if relation else ""
    unit = "is in %," if tables.scale == 100 else "is as your function returns it,"
    graphs = f"{about['graphs']:,} graphs" if "graphs" in about else "Graph"
    lines = [
        f"{graphs}: {about['nodes']:,} {nodes}, {about['edges']:,} edges{within}.",
        f"Scored: {about['scored']}. {tables.title} {unit} {spread}.",
    ]
    if tables.metric != "accuracy" and not about["metric_is_asked"]:
        lines.append(
            f"{tables.title} leads and ranks, since {about['largest_class']:.0%} of the nodes have "
            "one class, and accuracy would reward always predicting it."
        )
    if about.get("inductive") is not None:
        lines.append(_INDUCTIVE[about["inductive"]])
    lines += _threats(about.get("threats", []))
    if untested := about.get("untested"):
        lines.append(f"Kinds of threat that were not tested: {', '.join(untested)}.")
    if attacks := about["attacks"]:
        used = ", ".join(f"{attack} for {test}" for test, attack in attacks.items())
        if labels := about.get("prbcd_stands_in"):
            used += f"; but prbcd under {', '.join(labels)}"
        lines.append(f"Transferred from a {'HAN' if relation else 'GCN'}: {used}.")
    if "poisoning" in attacks and about.get("poisoning_adapts"):
        lines.append(
            "Poisoning is the worst of several attacks, of which some adapt to the defence."
        )
    if noise := about["smoothing"]:
        lines.append(f"Smoothing: {', '.join(f'{k}={v}' for k, v in noise.items())}.")
    for kind, sentence in _TRAINING.items():
        if labels := [label for label, how in about.get("training", {}).items() if how == kind]:
            lines.append(sentence.format(", ".join(labels)))
    return lines


def _threats(threats: list[dict[str, Any]]) -> list[str]:
    """How the threats read the graph. What does not hold for all gets the threat's label."""
    labels: dict[str, list[str]] = {}
    for threat in threats:
        said = [f"{note[0].upper()}{note[1:]}." for note in threat["notes"]]
        if threat.get("directed") and not said:
            said.append("The graph is taken as directed: each direction of an edge flips alone.")
        if new_edge := threat.get("new_edge"):
            values = (f"{k}={shorten(_rounded(v), 80)}" for k, v in new_edge.items())
            said.append(f"An added edge gets {', '.join(values)}.")
        for sentence in said:
            labels.setdefault(sentence, []).append(threat["label"])
    named = [
        f"{t['label']} is {t['threat']}."
        for t in threats
        if not t["is_plain"] and t["label"] != t["threat"]
    ]
    return named + [
        sentence if len(which) == len(threats) else f"{', '.join(which)}: {sentence}"
        for sentence, which in labels.items()
    ]


def _rounded(value: Any) -> str:
    return f"[{', '.join(map(_rounded, value))}]" if isinstance(value, list) else f"{value:.4g}"


def notes(tables: Tables) -> list[str]:
    tests: dict[tuple[str, str, str], dict[str, None]] = {}
    for cell in filter(lambda cell: cell.note, (*tables.cells, *tables.constant)):
        tests.setdefault((cell.model, cell.status, cell.note), {})[cell.test] = None
    words = {FAILED: " failed", NOT_APPLICABLE: ", not applicable"}
    lines = [
        f"{model} ({', '.join(names)}){words.get(status, '')}: {note}"
        for (model, status, note), names in tests.items()
    ]
    if tables.constant and (first := tables.constant[0]).status == OK:
        lines.append(f"{first.model} always predicts class {first.details['class']}.")
    used = "".join(map(tables.marks, tables.models))
    lines += [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in used]
    lines += [_collapsed(model, d) for model in tables.models if (d := tables.collapse(model))]
    if tables.about["smoothing"] and tables.metric != "accuracy":
        lines.append(
            "AC counts certified nodes of any class, so it rewards predicting the largest."
        )
    if not any(cell.test == "adaptive" for cell in tables.cells):
        lines.append("No adaptive attack was run, so these figures may overstate a defence.")
    if "poisoning" in tables.about["attacks"] and not tables.about.get("poisoning_adapts"):
        lines.append("Poisoning was one attack for every model, so it may overstate a defence.")
    return lines


def _collapsed(model: str, details: dict[str, Any]) -> str:
    meaning = "Its figures show no robustness, and it is ranked after the others"
    if details["still_ranks"]:
        meaning = "Its scores do order the nodes, but it needs another threshold or class weights"
    return (
        f"{ONE_CLASS} {model} finds next to nothing but class {details['only_class']}, even on the "
        f"clean graph. {meaning}."
    )
