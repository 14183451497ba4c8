"""Threats and sets of nodes, as the command line writes them."""

from __future__ import annotations

import operator
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import Any

from ..graph import node_store
from ..threats import Edges, EditingThreat, Features, Injection

HELP = (
    "each of edges[:BUDGET] (default: 5%%), features[:ENTRIES] (default: 2) and "
    "injection[:NODES,EDGES] (default: 2%% of the nodes, with 20 edges each). Options follow, as "
    "in edges:5%%,mode=add or features:epsilon=0.5,columns=0:8, and + joins two into one attacker"
)
_KINDS: dict[str, Any] = {"edges": Edges, "features": Features, "injection": Injection}
_NOT_AS_TEXT = "one_hot", "new_edge", "directed", "relation"


def budget(text: str) -> int | float | str:
    if text.endswith("%"):
        return round(float(text[:-1]) / 100, 12)
    return text if text == "degree" else int(text) if text.isdecimal() else float(text)


def nodes(text: str, data: Any) -> str | list[int]:
    """The name of one of the data's masks, or the ids in a text file."""
    if text in node_store(data):
        return text
    if not Path(text).is_file():
        raise FileNotFoundError(f"{text!r} is no file of node ids, nor a mask of the graph")
    try:
        return list(map(int, Path(text).read_text("utf-8-sig").replace(",", " ").split()))
    except ValueError:
        raise ValueError(f"Expected {text} to hold node ids as text, one on each line") from None


def threat(text: str, data: Any, is_targeted: bool) -> EditingThreat:
    """Reads such as ``edges:3+features:2,mode=add``."""
    try:
        return reduce(operator.add, (_part(part, data, is_targeted) for part in text.split("+")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot read the threat {text!r}: {error}") from error


def _part(text: str, data: Any, is_targeted: bool) -> EditingThreat:
    kind, _, listed = text.partition(":")
    if kind not in _KINDS:
        raise ValueError(f"the kinds are {', '.join(_KINDS)}")
    known = [field for field in fields(_KINDS[kind]) if field.name not in _NOT_AS_TEXT]
    names, in_order = [field.name for field in known], (f.name for f in known if not f.kw_only)
    options = {}
    for item in listed.split(",") if listed else ():
        name, _, value = item.rpartition("=")
        name = name or next(in_order, "")
        if name not in names or name in options:
            raise ValueError(f"{kind} takes each of {', '.join(names)} once, and got {item!r}")
        options[name] = _value(name, value, data)
    count = node_store(data).num_nodes
    defaults: dict[str, dict[str, Any]] = {
        "edges": {"budget": "degree" if is_targeted else 0.05},
        "features": {} if "epsilon" in options else {"entries": 2},
        "injection": {"nodes": max(count // 50, 1), "edges": min(20, count)},
    }
    return _KINDS[kind](**defaults[kind] | options)


def _value(name: str, text: str, data: Any) -> Any:
    if name == "attackers":
        return nodes(text, data)
    if name == "columns":
        ends = [int(end) if end else None for end in text.split(":")]
        return slice(*ends) if len(ends) > 1 else ends
    return text if name == "mode" else budget(text)
