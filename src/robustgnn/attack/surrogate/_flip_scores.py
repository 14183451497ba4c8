"""Nettack's scores."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ._degree_test import Array


class FlipScores:
    """The surrogate's margin at one target after each possible flip, in closed form.

    With ``s = (degree + 1)^-1/2`` and neighbourhoods that include the node, the target's logits
    are ``s_v Σ_{k ∈ N(v)} s_k² Y_k``, where ``Y_k = Σ_{j ∈ N(k)} s_j H_j`` and ``H = X W``. A flip
    of ``(a, b)`` changes ``s`` at those two nodes only, so it adds multiples of ``H`` and ``Y``
    at ``a`` and ``b``.
    """

    target: int
    label: int
    flips: list[tuple[int, int]]
    _signs: list[int]

    def __init__(self, clean: Any, projected: Array) -> None:
        self.clean, self.size = clean, np.diff(clean.indptr).astype(np.int64)
        self._scale = self.size**-0.5
        sums = clean @ (projected * self._scale[:, None])
        self._h, self._y = np.ascontiguousarray(projected.T), np.ascontiguousarray(sums.T)

    def at(self, target: int, label: int) -> FlipScores:
        """A copy that takes flips against this node."""
        own = copy.copy(self)
        own.size, own._scale, own._y = self.size.copy(), self._scale.copy(), self._y.copy()
        own.target, own.label, own.flips, own._signs = target, label, [], []
        own._update()
        return own

    def partners(self, node: int) -> list[int]:
        """The nodes whose pair with this one has been flipped."""
        return [a + b - node for a, b in self.flips if node in (a, b)]

    def around(self, node: int) -> Array:
        """The node and its neighbours."""
        clean = self.clean.indices[self.clean.indptr[node] : self.clean.indptr[node + 1]]
        return np.setxor1d(clean, np.array(self.partners(node), int), assume_unique=True)

    def flip(self, a: int, b: int) -> None:
        self._signs.append(-1 if b in self.around(a) else 1)
        self._send(a, b, -1)
        self.flips.append((a, b))
        self.size[[a, b]] += self._signs[-1]
        self._scale[[a, b]] = self.size[[a, b]] ** -0.5
        self._send(a, b, 1)
        self._update()

    def _send(self, a: int, b: int, sign: int) -> None:
        for node in (a, b):
            self._y[:, self.around(node)] += sign * self._scale[node] * self._h[:, node, None]

    def _indicator(self, node: int) -> Array:
        member = np.zeros(len(self.size))
        member[self.around(node)] = 1
        return member

    def _update(self) -> None:
        near, self._member = self.around(self.target), self._indicator(self.target)
        self._share = self._member / self.size  # of Y_k in the target's sum
        self._paths = self._share[near] @ self.clean[near]  # of s_j H_j
        for (a, b), sign in zip(self.flips, self._signs, strict=True):
            self._paths[[a, b]] += sign * self._share[[b, a]]
        self._total = np.einsum("ck,k->c", self._y[:, near], self._share[near])

    def logits(self) -> Array:
        """The target's logits after the flips so far."""
        return self._total * self._scale[self.target]

    def influence(self) -> Array:
        """The target's row of ``Â²``: how much each node's features count in its logits."""
        return self._paths * self._scale * self._scale[self.target]

    def margins(self, a: int) -> Array:
        """For every ``b`` but ``a`` and a target that is not ``a``, after a flip of ``(a, b)``."""
        h, y, share, paths, scale = self._h, self._y, self._share, self._paths, self._scale
        edge = self._indicator(a)
        sign = 1 - 2 * edge
        size_a, size_b = np.maximum(self.size[a] + sign, 1), np.maximum(self.size + sign, 1)
        scale_a, scale_b = 1 / np.sqrt(size_a), 1 / np.sqrt(size_b)
        direct = a == self.target
        share_a, share_b = self._member[a] / size_a, (1 - edge if direct else self._member) / size_b
        more_a, more_b = share_a - share[a], share_b - share
        paths_a = paths[a] + more_a + edge * more_b + sign * share_b
        paths_b = paths + more_b + edge * more_a + sign * share_a
        # Y_a and Y_b below are the old sums, whose terms in H_a and H_b are counted again here.
        again_a, again_b = paths_a - sign * share_b, paths_b - sign * share_a
        logits = y * more_b
        logits += h * (paths_b * scale_b - again_b * scale)
        logits += np.outer(y[:, a], more_a)
        logits += np.outer(h[:, a], paths_a * scale_a - again_a * scale[a])
        logits += self._total[:, None]
        own = logits[self.label].copy()
        logits[self.label] = -np.inf
        return (own - logits.max(0)) * (scale_a if direct else scale[self.target])
