"""What a module's ``forward`` takes."""

from __future__ import annotations

import inspect

from torch.jit import ScriptModule
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv
from torch_geometric.nn.models.basic_gnn import BasicGNN


def unwrapped(model: Module) -> Module:
    """The module inside ``torch.compile`` or PyTorch's data-parallel wrappers."""
    if isinstance(model, DataParallel | DistributedDataParallel):
        return unwrapped(model.module)
    inner = model._modules.get("_orig_mod") if not isinstance(model, ScriptModule) else None
    return model if inner is None else unwrapped(inner)


def callee(model: Module) -> Module:
    """The module whose arguments ``model`` takes: itself, or the one it names ``called_as``."""
    model = unwrapped(model)
    return callee(model.called_as) if hasattr(type(model), "called_as") else model  # type: ignore[arg-type]


def signature(model: Module) -> inspect.Signature:
    """That of ``model.forward``."""
    model = callee(model)
    if not isinstance(model, ScriptModule):
        return inspect.signature(model.forward)
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(a.name, kind, default=None if a.has_default_value() else empty)
            for a in model.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        ]
    )


def accepts(model: Module, name: str) -> bool:
    """Whether ``model.forward`` has a parameter of this name, and uses it."""
    model = callee(model)
    if isinstance(model, BasicGNN) and type(model).forward is BasicGNN.forward:
        # PyG's GCN, GraphSAGE, GAT and the like share one signature, and ignore parts of it.
        if name == "edge_weight":
            return model.supports_edge_weight
        if name == "edge_attr":
            sizes = [vars(m)["edge_dim"] for m in model.convs.modules() if "edge_dim" in vars(m)]
            return model.supports_edge_attr and (any(sizes) or not sizes)
    if name == "edge_attr" and isinstance(model, GATConv | GATv2Conv | TransformerConv):
        return model.edge_dim is not None
    return name in signature(model).parameters


def takes_data(model: Module) -> bool:
    """Whether the name or the annotation of ``forward``'s first parameter asks for a ``Data``."""
    listed = [p for p in signature(model).parameters.values() if p.kind < p.VAR_POSITIONAL]
    if not listed:
        return False
    annotation = getattr(listed[0].annotation, "__name__", str(listed[0].annotation))
    alone = all(p.default is not p.empty for p in listed[1:])
    is_annotated = annotation.endswith(("Data", "Batch")) and "Tensor" not in annotation
    return is_annotated or (alone and listed[0].name in ("data", "batch", "graph"))
