"""Where the edges of a graph in CSR form are."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._checks import check_count, check_ids
from .cache import Memo, may_cache, refuse_tracing, seal
from .counting import add_loops
from .exporting import is_exporting, occurrences


def pointers(counts: Tensor) -> Tensor:
    """The ``indptr`` of rows with these lengths."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


class Pattern(Memo):
    """Where the edges are: int64 tensors, sorted by ``row`` (target), then ``col`` (source).

    Args:
        indptr: Where each target's edges begin, then their number; computed if not given.
        check: Validate the tensors, and keep copies. False is for tensors that are right by
            construction and that nothing else holds: a wrong id then crashes the process.
    """

    def __init__(
        self,
        row: Tensor,
        col: Tensor,
        num_targets: int,
        num_sources: int,
        indptr: Tensor | None = None,
        *,
        check: bool = True,
    ) -> None:
        if check:
            row, col = _checked(row, col, num_targets, num_sources, indptr)
        self.row, self.col = row, col
        self.num_targets, self.num_sources = num_targets, num_sources
        self.indptr = _starts(row, num_targets) if check or indptr is None else indptr
        super().__init__(row, col, self.indptr)
        seal(self.indptr, col)

    def __setstate__(self, state: dict[str, Any]) -> None:
        names = "row", "col", "num_targets", "num_sources", "indptr"
        Pattern.__init__(self, *(state[name] for name in names))

    def with_diagonal(self) -> tuple[Pattern, Tensor, Tensor]:
        """The pattern with every self-loop, where the old edges went, and where the loops are."""
        row, col, size = self.row, self.col, (self.num_targets, self.num_sources)
        if col.is_cpu and may_cache():
            row, col, indptr, edges, loops = add_loops(self.indptr, col)
            return Pattern(row, col, *size, indptr, check=False), edges, loops
        nodes = torch.arange(self.num_targets, device=row.device)
        if torch.compiler.is_compiling():
            # A size that depends on the data would break the trace: every row gets a spare slot.
            missing, total = torch.ones_like(nodes), self.num_targets
        else:
            missing = torch.ones_like(nodes).index_add(0, row, -(row == col).long())
            total = int(missing.sum())
        shift = pointers(missing)
        edges = torch.arange(row.size(0), device=row.device) + shift[row + (col >= row)]
        loops = (self.indptr + shift)[:-1].scatter_add(0, row, (col < row).long())

        def merged(ids: Tensor) -> Tensor:
            slots = ids.new_zeros(row.size(0) + total)
            return slots.scatter(0, loops, nodes).scatter(0, edges, ids)

        pattern = Pattern(merged(row), merged(col), *size, self.indptr + shift, check=False)
        return pattern, edges, loops


@torch.compiler.disable
def _checked(
    row: Tensor, col: Tensor, num_targets: int, num_sources: int, indptr: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Copies of ``row`` and ``col`` that the kernels, which check no bounds, can rely on."""
    refuse_tracing()
    check_count("num_targets", num_targets, 0)
    check_count("num_sources", num_sources, 0)
    for name, ids in (("row", row), ("col", col)):
        if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
            found = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
            raise ValueError(f"Expected '{name}' as a tensor of int64 node ids, got {found}")
    if row.dim() != 1 or (row.shape, row.device) != (col.shape, col.device):
        raise ValueError(
            f"Expected 'row' and 'col' of shape [num_edges] on one device, got {list(row.shape)} "
            f"on {row.device} and {list(col.shape)} on {col.device}"
        )
    row, col = (ids.long().clone(memory_format=torch.contiguous_format) for ids in (row, col))
    check_ids(row, num_targets, "target")
    check_ids(col, num_sources, "source")
    if torch.where(row.diff() == 0, col.diff() <= 0, row.diff() < 0).any():
        raise ValueError(
            "Expected distinct edges, sorted by 'row' and then by 'col'. "
            "robustgnn.graph.prepare takes them in any order"
        )
    if indptr is not None and not torch.equal(indptr.to(row.device), _starts(row, num_targets)):
        raise ValueError(
            f"Expected 'indptr' to give where each of the {num_targets} targets begins in 'row', "
            f"and then {len(row)}. Leave it out, and it is computed"
        )
    return row, col


def _starts(row: Tensor, num_targets: int) -> Tensor:
    if is_exporting():  # ONNX has no binary search
        return pointers(occurrences(row, num_targets))
    return torch.searchsorted(row, torch.arange(num_targets + 1, device=row.device))
