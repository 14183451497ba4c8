"""Nettack's feature flips, and its test that an added feature goes unnoticed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...graph import sparse_rows, sparsified
from ...threats import FeatureChanges
from ._degree_test import Array
from ._flip_scores import FlipScores

FEW_FEATURES = (
    "it flipped fewer features than it might, since no further allowed flip harms the target. Only "
    "attackers within two hops have an effect, and cooccurrence=False allows more words"
)


class CooccurrenceTest:
    """Tells which words a node may gain (Zügner et al., 2018, section 4.1). A word is a 0/1 column.

    Two words are linked if some node has both. A random walk starts at one of the node's words and
    takes one step. A word passes if the walk reaches it with over half the highest possible chance.
    """

    def __init__(self, x: Tensor, is_word: Tensor) -> None:
        matrix = sparse_rows(sparsified(x.cpu().float()).to_sparse_coo()).to_scipy()
        self.words: Any = matrix.multiply(is_word.numpy(force=True)).tocsr()
        self.words.eliminate_zeros()
        self.holders = self.words.T.tocsr()

    def allows(self, node: int) -> Array:
        """A mask over all columns. It says nothing of the words that the node has."""
        own = self.words.indices[self.words.indptr[node] : self.words.indptr[node + 1]]
        links = self.holders[own] @ self.words
        links.data[:] = 1
        step = 1 / np.maximum(np.diff(links.indptr) - 1, 1)  # a word is not its own neighbour
        return step @ links > step.sum() / 2 * (1 + 1e-9)


def check_binary(changes: FeatureChanges) -> None:
    """Raises unless every change flips one 0/1 feature."""
    columns = changes.columns
    if len(others := columns.column[columns.reach != 0].unique()):
        raise ValueError(
            f"Nettack flips 0/1 features, and {len(others)} of the free columns hold other values, "
            f"such as column {int(others[0])}. Name the 0/1 ones with Features(columns=), or use "
            "AdaptiveAttack"
        )
    if columns.is_grouped[columns.column].any():
        raise ValueError(
            "Nettack flips single features, and cannot change a 'one_hot' category. Leave those "
            "out with Features(columns=), or use AdaptiveAttack"
        )


class FeatureFlips:
    """Finds the feature flips that most lower the surrogate's margin at a target.

    The logits are linear in the features. So for one rival class, each attacker's best flips are
    simply those with the largest gains, and trying every rival gives the optimum.

    Args:
        weight: ``[columns, classes]``, the surrogate's.
        cooccurrence: Whether an added word must pass the :class:`CooccurrenceTest`.
        spares_target: Whether the target's own features stay as they are.
    """

    def __init__(
        self, changes: FeatureChanges, weight: Array, cooccurrence: bool, spares_target: bool
    ) -> None:
        x, columns = changes.canvas.x, changes.columns
        self.column = columns.column.numpy(force=True)
        self.weight = weight[self.column]
        self.test = CooccurrenceTest(x, columns.is_binary) if cooccurrence else None
        self.spares_target = spares_target

    def best(self, changes: FeatureChanges, scores: FlipScores) -> tuple[Tensor, list[str]]:
        """The ids of the flips on the graph that ``scores`` has now, and any notes on them."""
        nodes, label = changes.rows.numpy(force=True), scores.label
        influence = scores.influence()[nodes] * (
            (nodes != scores.target) | (not self.spares_target)
        )
        lead = scores.logits() - scores.logits()[label]
        lead[label] = -np.inf
        rows, chosen = np.flatnonzero(influence > 1e-12).tolist(), []
        for row in rows:
            ids, gains = self._gains(changes, row, label)
            top = np.argsort(-gains, axis=0, kind="stable")[: changes.cap]
            gains = np.take_along_axis(gains, top, 0).clip(min=0)
            lead += influence[row] * gains.sum(0)
            chosen.append(np.where(gains > 0, ids[top], -1))
        found = changes.none().new_tensor([i for ids in chosen for i in ids[:, lead.argmax()]])
        found = found[found >= 0]
        return found, [FEW_FEATURES] * (len(found) < changes.cap * max(len(rows), 1))

    def _gains(self, changes: FeatureChanges, row: int, label: int) -> tuple[Array, Array]:
        """One attacker's allowed flips, and how much each lifts every class over the true one."""
        columns = changes.columns.column
        ids = row * len(columns) + torch.arange(len(columns), device=changes.device)
        is_set = changes.canvas.at(torch.stack([changes.nodes(ids)[0], columns])) != 0
        is_on, allowed = is_set.numpy(force=True), changes.allows(ids).numpy(force=True)
        if self.test is not None:
            allowed &= is_on | self.test.allows(int(changes.rows[row]))[self.column]
        shift = self.weight[allowed] * (1 - 2 * is_on[allowed, None])
        return ids.numpy(force=True)[allowed], shift - shift[:, label, None]
