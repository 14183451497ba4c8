"""The wrappers that :func:`separate_ego` puts around any conv, by calling it."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict
from torch.nn.functional import gelu
from torch_geometric.nn import ChebConv, ClusterGCNConv, GATConv, HANConv, HGTConv, MessagePassing

from ._lone_call import Arguments, Calls, split_call, without_loops
from ._override import overridden
from ._soft_medoid_conv import SoftMedoidConv
from ._wrapper import Wrapper


class SeparatedConv(Wrapper):
    """α · copy(self-loops only) + (1 − α) · conv(edges without loops), with its signature."""

    takes_operators = False

    def __init__(self, conv: MessagePassing, alpha: float, learn_alpha: bool) -> None:
        for layer in _layers(conv):
            if getattr(layer, "cached", None) is True:
                layer.cached = False
        super().__init__(conv, alpha, learn_alpha)
        for layer in _layers(conv):
            _stop_adding_loops(layer)
        for layer in _layers(self.ego):
            layer._explain = False  # PyG's Explainer then gives it no edge mask
            if isinstance(layer, ChebConv):  # unnormalised, its Laplacian would be 0 / 0
                layer.normalization = "sym"
        parameters = _signature(conv).parameters.values()
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.__class__ = _with_signature(type(self), conv)

    def transformation(self, conv: MessagePassing) -> Any:
        return conv

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        names = [*self._positional[: len(args)], *range(len(self._positional), len(args))]
        arguments = dict(zip(names, args, strict=True)) | kwargs

        def call(layer: Module, values: Arguments) -> Any:
            return layer(*(values[name] for name in names), **{key: values[key] for key in kwargs})

        calls = self.split(arguments)
        if torch.compiler.is_exporting() and isinstance(self.conv, GATConv):
            torch._check(calls.kept is None or calls.kept.size(0) > 0)  # it branches on that
        weight = calls.neighbors.get("edge_weight")
        if isinstance(weight, Tensor) and weight.requires_grad:
            calls.neighbors["edge_weight"] = _with_finite_gradient(weight)
        if self.explain and calls.kept is not None:
            with self.masking(calls.kept):
                neighbors = call(self.conv, calls.neighbors)
        else:
            neighbors = call(self.conv, calls.neighbors)
        return self.joined(self.alone(call, calls.ego), neighbors)

    def split(self, arguments: Arguments) -> Calls:
        return split_call(self.conv, arguments)

    def alone(self, call: Any, arguments: Any) -> Any:
        """The ego term."""
        return None if arguments is None else call(self.ego, arguments)

    def joined(self, ego: Any, neighbors: Any) -> Any:
        """Mixes the node outputs. What follows them, such as attention, is the conv's."""
        if isinstance(neighbors, tuple):
            first = self.joined(ego[0] if isinstance(ego, tuple) else ego, neighbors[0])
            return first, *neighbors[1:]
        if isinstance(neighbors, dict):
            return {key: self.joined(ego.get(key), out) for key, out in neighbors.items()}
        return None if neighbors is None else self.mixed(ego, neighbors)

    def masking(self, kept: Tensor) -> ExitStack:
        """Within the block, the edge mask of PyG's ``Explainer`` covers these edges only."""
        masks = {"_edge_mask": self._edge_mask[kept], "_loop_mask": self._loop_mask[kept]}
        stack = ExitStack()
        for layer in _layers(self.conv):
            stack.enter_context(overridden(layer, masks))
        return stack

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (type(self).__base__, self.conv), self.__getstate__()


class SeparatedHetero(SeparatedConv):
    """For a conv on ``x_dict`` and ``edge_index_dict``. Only a relation within a type has loops."""

    def split(self, arguments: Arguments) -> Calls:
        graphs = arguments["edge_index_dict"]
        per_relation = [
            name
            for name, value in arguments.items()
            if isinstance(value, dict) and value.keys() & graphs.keys()
        ]
        neighbors = arguments | {name: dict(arguments[name]) for name in per_relation}
        ego: Arguments = arguments | {name: {} for name in per_relation}
        for key in graphs:
            values = {name: arguments[name][key] for name in per_relation if key in arguments[name]}
            x = arguments["x_dict"][key[-1]]
            if key[0] != key[-1]:
                for name, value in values.items():
                    if name != "edge_index_dict":
                        ego[name][key] = value[:0]
                ego["edge_index_dict"][key] = x.new_empty(2, 0, dtype=torch.long)
                continue
            calls: Any = split_call(self.conv, {"x": x, **values})
            for name in values:
                ego[name][key] = calls.ego[name]
                neighbors[name][key] = calls.neighbors[name]
        return Calls(neighbors, ego, None)


class _SeparatedByType(SeparatedConv):
    """Most node types have no relation to themselves, so the ego term is written out."""

    def split(self, arguments: Arguments) -> Calls:
        graphs = {
            key: without_loops(graph)[0] if key[0] == key[-1] else graph
            for key, graph in arguments["edge_index_dict"].items()
        }
        return Calls(arguments | {"edge_index_dict": graphs}, arguments["x_dict"], None)


class SeparatedHAN(_SeparatedByType):
    """The ego term is what ``HANConv`` gives a node that attends to itself alone."""

    def transformation(self, conv: HANConv) -> Any:
        return conv.proj

    def alone(self, call: Any, arguments: Any) -> Any:
        return {kind: self.ego[kind](x).relu() for kind, x in arguments.items()}


class SeparatedHGT(_SeparatedByType):
    """The ego term is ``HGTConv``'s output layer and skip connection, on a node's own value."""

    def transformation(self, conv: HGTConv) -> Any:
        return ModuleDict({"kqv_lin": conv.kqv_lin, "out_lin": conv.out_lin})

    def alone(self, call: Any, arguments: Any) -> Any:
        width = self.conv.out_channels
        projected = self.ego["kqv_lin"](arguments)
        out = self.ego["out_lin"]({kind: gelu(h[:, -width:]) for kind, h in projected.items()})
        for kind, x in arguments.items():
            if x.size(-1) == width:
                share = self.conv.skip[kind].sigmoid()
                out[kind] = share * out[kind] + (1 - share) * x
        return out


def general_adapter(conv: MessagePassing) -> type[SeparatedConv]:
    """The wrapper that fits the arguments of ``conv``."""
    if not {"x_dict", "edge_index_dict"} <= _signature(conv).parameters.keys():
        return SeparatedConv
    if isinstance(conv, HGTConv):
        return SeparatedHGT
    return SeparatedHAN if isinstance(conv, HANConv) else SeparatedHetero


def _layers(module: Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, MessagePassing)]


def _stop_adding_loops(conv: Any) -> None:
    if isinstance(conv, ClusterGCNConv):  # it fails without loops, so they get the weight 1 − 1
        conv.add_self_loops = True
        conv.diag_lambda = -1.0
    elif isinstance(conv, SoftMedoidConv):
        conv.self_loops = False
    elif getattr(conv, "add_self_loops", None) is True:
        conv.add_self_loops = False


def _with_finite_gradient(weight: Tensor) -> Tensor:
    """Without loops a degree can be 0, where PyG's normalisation has the derivative NaN."""
    if torch.compiler.is_exporting():
        return weight
    absent = weight == 0
    weight = weight.view_as(weight)
    weight.register_hook(lambda grad: grad.masked_fill(absent & ~grad.isfinite(), 0))
    return weight


def _signature(conv: MessagePassing) -> inspect.Signature:
    """That of ``conv.forward``, or of the inherited one, if it only passes its arguments on."""
    inherited = (vars(cls).get("forward") for cls in type(conv).__mro__)
    for forward in (conv.forward, *(method.__get__(conv) for method in inherited if method)):
        signature = inspect.signature(forward)
        if any(p.kind <= p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values()):
            return signature
    return inspect.signature(conv.forward)


def _with_signature(base: Any, conv: MessagePassing) -> Any:
    """A subclass of ``base`` whose ``forward`` shows the parameters of the conv's."""

    def forward(self: SeparatedConv, *args: Any, **kwargs: Any) -> Any:
        return base.forward(self, *args, **kwargs)

    shown = _signature(conv)
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(forward)["__signature__"] = shown.replace(parameters=[first, *shown.parameters.values()])
    return type(base.__name__, (base,), {"forward": forward, "__module__": base.__module__})


def _blank(base: Any, conv: MessagePassing) -> SeparatedConv:
    """An instance for ``deepcopy`` and pickle to fill, which cannot find its class by name."""
    return object.__new__(_with_signature(base, conv))
