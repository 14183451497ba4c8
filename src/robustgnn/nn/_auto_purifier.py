from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..graph import CSRGraph, compute_dtype, row_bounds
from ..graph.exporting import refuse_export
from ._purifier import Purifier, attention_op

TopT = int | Literal["auto"] | Sequence[int | Literal["auto"]]

_FEWEST, _MOST = 2, 32  # neighbours that "auto" keeps; training keeps the most
_RELEASED_TOP_T = 5


class Rule(NamedTuple):
    """What ``top_t="auto"`` adds to the paper's selection."""

    floor: float = 0.3
    """A neighbour needs this share of its target's best confidence."""
    length: float = 2.0
    """Features are scaled to this length, so that no node wins by its norm."""
    softness: float = 0.1
    """Features shorter than about this stay short: they may be noise."""


class AutoPurifier(Purifier):
    """The purifier of ``top_t="auto"``: it takes ``top_t`` from a graph, and follows a ``Rule``.

    Both are in its ``state_dict``. For weights that hold neither, see :func:`match_older_weights`.
    """

    rule: Rule | None

    def __init__(self) -> None:
        super().__init__()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.top_t = _FEWEST
        self.is_chosen = False
        self.rule = Rule()

    def choose(self, relations: Sequence[CSRGraph]) -> None:
        """Takes the root of the median number of paths to a node, on the first graph with any."""
        if self.is_chosen:
            return
        refuse_export(
            "A layer whose top_t='auto' is not chosen yet",
            "Train it, load its weights or call it once on your graph first, or pass a number",
        )
        paths = row_bounds([graph.without_zeros() for graph in reversed(relations)])
        if paths.any():
            root = round(int(paths[paths > 0].median()) ** 0.5)
            self.top_t = min(max(root, _FEWEST), _MOST)
            self.is_chosen = True

    def scaled(self, h: Tensor) -> Tensor:
        if self.rule is None:
            return h
        squares = h.to(compute_dtype(h.dtype)).square().sum(tuple(range(1, h.dim())), keepdim=True)
        return h * (self.rule.length * (squares + self.rule.softness**2).rsqrt()).to(h.dtype)

    def attend(
        self, source: Tensor, target: Tensor, relations: Sequence[CSRGraph], dropout: float = 0.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self.rule is None:
            return super().attend(source, target, relations, dropout)
        # A neighbour that training never keeps gets no gradient, and its features stay untrained.
        top_t, floor = (_MOST, None) if self.training else (self.top_t, self.rule.floor)
        return attention_op()(source, target, relations, top_t, dropout, floor=floor)

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        if self.rule is not None:
            state[prefix + "top_t"] = torch.tensor(self.top_t if self.is_chosen else 0)
            state[prefix + "rule"] = torch.tensor(self.rule, dtype=torch.float64)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if prefix + "top_t" in state and prefix + "rule" in state:
            top_t = int(state.pop(prefix + "top_t"))
            self.top_t = top_t or _FEWEST
            self.is_chosen = top_t > 0
            self.rule = Rule(*state.pop(prefix + "rule").tolist())
        super()._load_from_state_dict(state, prefix, *args)

    def extra_repr(self) -> str:
        return str(self.top_t) if self.is_chosen else "auto"


def match_older_weights(purifiers: Any, state: Any, prefix: str, projections: str) -> None:
    """Projections that are loaded without a choice were trained under the paper's selection of
    five neighbours, so this brings that back. A partial load without them changes nothing."""
    if any(key.startswith(prefix + projections) for key in state):
        for i, purifier in enumerate(purifiers):
            if isinstance(purifier, AutoPurifier) and f"{prefix}purifiers.{i}.rule" not in state:
                purifier.top_t, purifier.is_chosen, purifier.rule = _RELEASED_TOP_T, True, None


def purifiers(top_t: TopT, count: int) -> Any:
    """A ``ModuleList`` with a purifier for each of ``count`` metapaths."""
    listed: list[Any] = [top_t] * count
    if isinstance(top_t, Sequence) and not isinstance(top_t, str):
        listed = list(top_t)
    if len(listed) != count:
        raise ValueError(f"Expected one 'top_t' for each of {count} metapaths, got {top_t}")
    return torch.nn.ModuleList(AutoPurifier() if t == "auto" else Purifier(t) for t in listed)
