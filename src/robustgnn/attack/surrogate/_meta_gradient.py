"""Metattack's gradient, and the flip that it favours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ... import ops
from ...graph import CSRGraph, SimpleGraph, prepare
from ._degree_test import DegreeTest
from ._linear_gcn import Surrogate, looped

TILE = 1024


class MetaGradient:
    """The derivative of the loss after training, in each pair's weight, kept as factors.

    The loss meets ``Â`` in the logits ``Â Â H``, which gives a gradient of low rank, and in
    ``Z = (Â Â X)[train]``, which gives sparse rows of ``Â`` times ``nodes × train`` matrices.
    """

    def __init__(
        self,
        surrogate: Surrogate,
        graph: SimpleGraph,
        nodes: Tensor,
        labels: Tensor,
        initial: tuple[Tensor, Tensor],
    ) -> None:
        raw, train = looped(graph, surrogate.dtype), surrogate.train
        adj, degree = raw.normalized("sym"), raw.degree()
        z = surrogate.inputs(adj).requires_grad_()
        with torch.enable_grad():
            h0 = surrogate.project(surrogate.trained(z, *initial))
            h1 = ops.weighted_sum(h0, adj)
            h2 = ops.weighted_sum(h1, adj)
            loss = cross_entropy(h2[nodes], labels)
            gz, g0, g1, g2 = torch.autograd.grad(loss, [z, h0, h1, h2])
        z, h0, h1, h2 = z.detach(), h0.detach(), h1.detach(), h2.detach()
        far = surrogate.project(gz.t())  # in (Â Â)[:, train]
        near = ops.weighted_sum(far, adj)  # in Â[:, train]
        matrix = adj.to_scipy()
        hop = matrix[train.numpy()]

        # A node's degree scales its row and column in both hops.
        scaling = (g0 * h0 + 2 * g1 * h1 + g2 * h2).sum(1).index_add(0, train, (gz * z).sum(1))
        scaling += 2 * _row_products(hop, near) + _row_products(hop @ matrix, far)
        own, ones = (-scaling / (2 * degree)).unsqueeze(1), torch.ones_like(degree).unsqueeze(1)
        scale, device = degree.rsqrt().unsqueeze(1), graph.edges.device
        left = torch.cat([g2 * scale, g1 * scale, own], 1)
        right = torch.cat([h1 * scale, h0 * scale, ones], 1)
        self.left = torch.cat([left, right], 1).to(device)
        self.right = torch.cat([right, left], 1).to(device)
        self.far, self.near = far.mul_(scale).to(device), near.mul_(scale).to(device)
        # The rows of [Â[:, train], I[:, train]], which pick from [far, near].
        entries = hop.tocoo()
        source = torch.cat([torch.from_numpy(entries.row), len(train) + torch.arange(len(train))])
        target = torch.cat([torch.from_numpy(entries.col), train])
        weight = torch.cat([torch.from_numpy(entries.data).to(z), z.new_ones(len(train))])
        self.picks = [t.to(device) for t in (source, target, weight * scale[target, 0])]

    def tiles(self) -> Iterator[tuple[int, int, Tensor]]:
        """The first row, first column and values of square tiles over the upper triangle."""
        count = len(self.left)
        parts = [slice(start, min(start + TILE, count)) for start in range(0, count, TILE)]
        picks = [self._picks(part) for part in parts]
        for i, j in combinations_with_replacement(range(len(parts)), 2):
            tile = self._sparse_part(*picks[i], parts[j])
            tile += self._sparse_part(*picks[j], parts[i]).t()
            tile.addmm_(self.left[parts[i]], self.right[parts[j]].t())
            yield parts[i].start, parts[j].start, tile

    def _picks(self, rows: slice) -> tuple[CSRGraph, Tensor]:
        """These rows' picks, and the columns of [far, near] that they use."""
        source, target, weight = self.picks
        inside = (target >= rows.start) & (target < rows.stop)
        used, source = source[inside].unique(return_inverse=True)
        edges = torch.stack([source, target[inside] - rows.start])
        return prepare(edges, weight[inside], (len(used), rows.stop - rows.start)), used

    def _sparse_part(self, picks: CSRGraph, used: Tensor, columns: slice) -> Tensor:
        both = torch.cat([self.far[columns], self.near[columns]], 1)
        return ops.weighted_sum(both.index_select(1, used).t(), picks)


def _row_products(sparse: Any, dense: Tensor) -> Tensor:
    """The row sums of ``sparseᵀ ⊙ dense``."""
    entries = sparse.tocoo()
    products = entries.data * dense.numpy()[entries.col, entries.row]
    return torch.from_numpy(np.bincount(entries.col, products, len(dense))).to(dense)


def _strike(
    tile: Tensor,
    corner: tuple[int, int],
    graph: SimpleGraph,
    fits: Callable[[Tensor], Tensor],
    row: Tensor,
    col: Tensor,
) -> float:
    """Sets those of these entries that do not fit to −∞, and returns the largest of the rest."""
    is_live = tile[row, col] > -torch.inf
    row, col = row[is_live], col[is_live]
    is_out = ~fits(graph.ids(torch.stack([corner[0] + row, corner[1] + col])))
    tile[row[is_out], col[is_out]] = -torch.inf
    return float(tile[row, col].max()) if len(row) else -torch.inf


def best_flip(
    gradient: MetaGradient,
    graph: SimpleGraph,
    test: DegreeTest,
    done: Tensor,
    fits: Callable[[Tensor], Tensor] | None = None,
) -> Tensor | None:
    """The id of the allowed pair whose flip raises the loss most. No flip is undone.

    Args:
        fits: From ids of pairs, a mask of those that the threat allows; by default all.
    """
    device, degree = graph.edges.device, graph.degree.numpy(force=True)
    totals, (levels, level) = test.totals(degree), np.unique(degree, return_inverse=True)
    table = np.where(test.allows(totals, levels[:, None], levels[None], 1), 0, -np.inf)
    penalty = torch.from_numpy(table[:, level]).to(gradient.left)
    level_of = torch.from_numpy(level).to(device)
    # Edges and earlier flips are scored apart, as removals or not at all.
    ids = torch.cat([graph.edges, done]).unique()
    pairs = graph.pairs(ids)
    low, high = degree[pairs.numpy(force=True)]
    removable = torch.from_numpy(test.allows(totals, low, high, -1))
    removable = removable.to(device) & ~torch.isin(ids, done)
    corner = pairs // TILE * TILE

    best, found = -torch.inf, None
    for top, first, tile in gradient.tiles():
        inside = (corner[0] == top) & (corner[1] == first)
        row, col = pairs[0, inside] - top, pairs[1, inside] - first
        removals = torch.where(removable[inside], -tile[row, col], -torch.inf)
        tile += penalty[:, first : first + TILE].index_select(0, level_of[top : top + TILE])
        tile[row, col] = removals
        if top == first:
            tile[col, row] = removals
            tile.fill_diagonal_(-torch.inf)
        if fits is not None:
            # The edges and each row's best give a floor, so that few other pairs need be asked.
            strike = partial(_strike, tile, (top, first), graph, fits)
            rows = torch.arange(len(tile), device=device)
            floor = max(best, strike(torch.cat([row, rows]), torch.cat([col, tile.argmax(1)])))
            strike(*(tile >= floor).nonzero().t())
        value, at = tile.amax(1).max(0)
        if value > best:
            best, found = float(value), torch.stack([top + at, first + tile[at].argmax()])
    return None if found is None else graph.ids(found.view(2, 1))
