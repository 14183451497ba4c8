from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.cugraph import CuGraphModule

from ._adapters import SeparatedGCN, SeparatedGIN, SeparatedSoftMedoid
from ._annotated import annotate
from ._attention_adapters import SeparatedGAT, SeparatedGATv2
from ._beliefs import BeliefPropagation
from ._ego_conv import EgoNeighborSeparateConv
from ._general_adapters import general_adapter
from ._guard import GuardAttention
from ._soft_medoid_conv import SoftMedoidConv
from ._step import GraphStep
from ._wrapper import Wrapper

Choice = type | str | Iterable[type | str]

FAST_PATHS: dict[type, type[Wrapper]] = {
    pyg.GCNConv: SeparatedGCN,
    pyg.GATConv: SeparatedGAT,
    pyg.GATv2Conv: SeparatedGATv2,
    pyg.GINConv: SeparatedGIN,
    SoftMedoidConv: SeparatedSoftMedoid,
}
REFUSED: dict[tuple[type, ...], str] = {
    (pyg.HypergraphConv,): "a hyperedge holds the node itself, so there is no loop to take out",
    (pyg.MeshCNNConv,): "it needs exactly four neighbours, so it cannot see a node alone",
    (pyg.WLConv,): "it returns hashed colours, which cannot be mixed",
    (pyg.GravNetConv, pyg.DynamicEdgeConv, pyg.XConv): "it builds its own graph",
    (pyg.FusedGATConv, CuGraphModule): "it runs another package's kernel on that one's format",
    (BeliefPropagation, GuardAttention): "it sets the node's own share itself",
}
_CACHES = ("_cached_edge_index", "_cached_adj_t", "_cached_x")
_METHODS = ("forward", "message", "aggregate", "message_and_aggregate", "update", "edge_update")


def separate_ego(
    model: Module,
    alpha: float = 0.7,
    learn_alpha: bool = False,
    *,
    only: Choice | None = None,
    skip: Choice = (),
) -> Module:
    r"""A copy of a conv or a whole model, in which each conv keeps a node apart from its
    neighbours, as in `"How does Heterophily Impact the Robustness of Graph Neural Networks?
    Theoretical Connections and Practical Implications" <https://arxiv.org/abs/2106.07767>`_.

    .. math::
        \mathbf{x}^{\prime}_i = \alpha \, \mathrm{ego}(\mathbf{x}_i) + (1 - \alpha) \,
        \mathrm{conv}(\mathbf{x}_i, \{ \mathbf{x}_j : j \in \mathcal{N}(i), j \neq i \})

    The ego term is what the conv does to a node that is alone, and starts from a copy of its
    weights. A checkpoint of the plain model loads into the result. Print the result to see what
    was done to each conv.

    Wrap, then train: without training again, it serves only a model trained on a clean graph.

    Args:
        model: Any ``MessagePassing`` layer, or a model that holds some. ``SAGEConv``,
            ``GraphConv`` and ``EgoNeighborSeparateConv`` separate already, and are kept. A conv
            that cannot be separated, such as ``HypergraphConv``, is an error.
        alpha: The ego term's share.
        learn_alpha: Train α, starting from ``alpha``.
        only: Wrap just these, even those that separate already: classes, or names as in
            ``named_modules()``, with globs. Choosing a module chooses the convs inside it.
        skip: Leave these as they are, chosen in the same way. It overrules ``only``.

    Shapes:
        Each conv takes the arguments, and returns the shapes, that it did before.

    Example:
        >>> from torch_geometric.nn import GCN
        >>> from robustgnn.nn import separate_ego
        >>> separate_ego(GCN(16, 64, num_layers=2, out_channels=5), skip="convs.1")
        GCN(16, 5, num_layers=2)
        separate_ego, alpha=0.7:
          convs.0 (GCNConv): wrapped, fast path
          convs.1 (GCNConv): skipped, in skip=
    """
    # A cached graph is left behind: it may carry an autograd history, which cannot be copied.
    caches = (vars(module).get(key) for module in model.modules() for key in _CACHES)
    result = copy.deepcopy(model, {id(cache): None for cache in caches})
    places = list(_places(result, "", ()))
    chosen = None if only is None else _matches(places, only, "only")
    skipped = _matches(places, skip, "skip")

    wrapped: dict[Module, Module] = {}  # a conv that is used twice stays shared
    lines = []
    for place in places:
        conv = place.conv
        if conv in skipped:
            outcome = "skipped, in skip="
        elif chosen is not None and conv not in chosen:
            outcome = "skipped, not in only="
        elif isinstance(conv, Wrapper):
            outcome = f"kept, it was wrapped before with alpha={conv.mix.initial}"
        elif chosen is None and _separates(conv):
            outcome = "kept, it has its own weights for the node itself"
        else:
            if conv not in wrapped:
                wrapped[conv] = _adapter(place)(conv, alpha, learn_alpha)
            fast = type(wrapped[conv]) in FAST_PATHS.values()
            outcome = f"wrapped, {'fast path' if fast else 'general form'}"
        lines.append(f"  {place.name or 'model'} ({type(conv).__name__}): {outcome}")

    if not wrapped:
        found = "\n".join(lines) or "  It has no MessagePassing layer"
        warnings.warn(
            f"separate_ego found nothing to wrap in {type(model).__name__}, so the copy computes "
            f"the same. To wrap a conv that is kept, name it in only=.\n{found}",
            stacklevel=2,
        )
    if _is_conv(result):
        return wrapped.get(result, result)
    for place in places:
        _, parent = place.lineage[-2]
        parent._modules[place.name.rpartition(".")[2]] = wrapped.get(place.conv, place.conv)
    if lines:
        annotate(result, "\n".join([f"separate_ego, alpha={alpha}:", *lines]))
    return result


class _Place(NamedTuple):
    """Where a model holds a conv."""

    name: str
    conv: Any
    lineage: tuple[tuple[str, Module], ...]  # the named modules from the model down to the conv


def _places(module: Module, name: str, above: tuple[tuple[str, Module], ...]) -> Iterator[_Place]:
    lineage = (*above, (name, module))
    if _is_conv(module):
        yield _Place(name, module, lineage)
        return
    for key, child in module._modules.items():
        if child is not None:
            yield from _places(child, f"{name}.{key}" if name else key, lineage)


def _is_conv(module: Module) -> bool:
    passes_messages = isinstance(module, MessagePassing) and not isinstance(module, GraphStep)
    return passes_messages or _refusal(module) is not None


def _matches(places: list[_Place], choice: Choice, option: str) -> set[Module]:
    """The convs that ``only=`` or ``skip=`` chooses."""
    single = isinstance(choice, str | Module) or not isinstance(choice, Iterable)
    patterns: Any = [choice] if single else choice
    convs: set[Module] = set()
    for pattern in patterns:
        if not isinstance(pattern, type | str):
            raise TypeError(f"Expected classes or module names in '{option}', got {pattern!r}")
        found = {p.conv for p in places if any(_fits(pattern, *named) for named in p.lineage)}
        if not found:
            listed = ", ".join(f"{p.name!r} ({type(p.conv).__name__})" for p in places)
            raise ValueError(f"{pattern!r} in '{option}' matches no conv. The model has: {listed}")
        convs |= found
    return convs


def _fits(pattern: type | str, name: str, module: Module) -> bool:
    if isinstance(pattern, str):
        return name == pattern or fnmatchcase(name, pattern)
    return isinstance(module.conv if isinstance(module, Wrapper) else module, pattern)


def _separates(conv: Module) -> bool:
    if type(conv) is pyg.SAGEConv:
        return bool(conv.root_weight)
    return type(conv) is pyg.GraphConv or isinstance(conv, EgoNeighborSeparateConv)


def _refusal(module: Module) -> str | None:
    """Why the module cannot be separated, and what to do, if it is known to be such a one."""
    for kinds, reason in REFUSED.items():
        if isinstance(module, kinds):
            return f"{reason}. Leave it out with skip="
    return getattr(module, "separated_alternative", None)


def _adapter(place: _Place) -> type[Wrapper]:
    conv = place.conv
    where = f"{type(conv).__name__} (at {f'model.{place.name}'.rstrip('.')})"
    if refusal := _refusal(conv):
        raise TypeError(f"separate_ego cannot wrap {where}: {refusal}")
    replaced = vars(conv).get("forward")
    if inspect.isfunction(replaced) and replaced.__closure__:
        warnings.warn(
            f"The forward of {where} was replaced by a closure, which cannot be copied: if it "
            "calls the original layer, the copy's weights are unused. Bind it with "
            "types.MethodType, or write a subclass",
            stacklevel=3,
        )
    return FAST_PATHS[type(conv)] if _has_fast_path(conv) else general_adapter(conv)


def _has_fast_path(conv: MessagePassing) -> bool:
    """Whether it is one of five exact classes, with nothing that a fast path would leave out."""
    if type(conv) not in FAST_PATHS or conv.flow != "source_to_target":
        return False
    parts = [conv] if conv.aggr_module is None else [conv, conv.aggr_module]
    return not any(
        value
        for part in parts
        for name, value in vars(part).items()
        if name in _METHODS or (name.endswith("_hooks") and "state_dict" not in name)
    )
