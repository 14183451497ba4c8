"""What ``torch.export`` needs: refusals, and forms of a few steps that ONNX has operators for."""

from __future__ import annotations

import torch
from torch import Tensor


def is_exporting() -> bool:
    """Whether ``torch.export`` is recording plain ops. Torch 2.8's own test is also true under
    ``torch.compile``."""
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


def refuse_export(what: str, remedy: str) -> None:
    """Raises under ``torch.export``, for a step that it cannot record."""
    if is_exporting():
        raise NotImplementedError(f"{what} cannot be exported. {remedy}")


def refuse_export_of_step(step: object) -> None:
    """Raises under ``torch.export``, for a step that makes a new graph."""
    if is_exporting():
        refuse_export(
            str(step),
            "Apply it to the graph before the model, and export the layers that take its "
            "'edge_index' and 'edge_weight'",
        )


@torch.compiler.assume_constant_result
def refuse_strict_export() -> None:
    """For code that Dynamo is tracing, which runs this function instead of recording it."""
    if torch.compiler.is_exporting():
        raise NotImplementedError(
            "robustgnn's layers cannot be exported with strict=True. Use strict=False, the default"
        )


def in_range(ids: Tensor, count: int | None) -> Tensor:
    """``ids`` by way of a look-up, at which any runtime fails for an id outside ``[0, count)``."""
    if count is None:
        raise NotImplementedError(
            "A graph without node counts cannot be exported. Pass features for both ends of the "
            "edges, or give the counts as x.size(0)"
        )
    ids = ids.long()
    return torch.arange(count, device=ids.device).index_select(0, torch.where(ids < 0, count, ids))


def stable_order(values: Tensor, descending: bool = False) -> Tensor:
    """A stable ``argsort`` over the first dimension. ONNX has no translation of PyTorch's, so an
    exported one sorts again by keys that are all distinct."""
    if not is_exporting():
        return values.argsort(dim=0, descending=descending, stable=True)
    count = values.size(0)
    place = torch.arange(count, device=values.device)
    if not values.is_floating_point():
        place = place.view(-1, *[1] * (values.dim() - 1))
        return ((-values if descending else values) * count + place).sort(0).indices
    ordered, order = values.sort(0, descending)
    level = (ordered != ordered.index_select(0, (place - 1).clamp(min=0))).long().cumsum(0)
    return order.gather(0, (level * count + order).sort(0).indices)


def occurrences(ids: Tensor, count: int) -> Tensor:
    """How often each of ``count`` ids occurs. Exported, ``bincount`` has no known size."""
    return ids.new_zeros(count).scatter_add(0, ids, torch.ones_like(ids))
