"""The default defence: a built-in network that :func:`robustgnn.harden` has trained."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .. import ops
from .._random import seeded
from ..graph import Adjacency, GraphLike, check_count, check_option, sparse_rows, sparsified
from ..tasks import NodeClassification, Predictor, Stage, Task
from ..threats import Budget, Edges, Threat, as_threats
from ..training import fit, with_held_out
from ._base import Decoder, NodeClassifier
from ._calibration import refuse_backward
from ._networks import GCN, GraphSAGE
from ._released_robust import ReleasedRobust
from .hardening import HardeningReport, harden
from .hardening._hardened import Guard
from .hardening._interface import Interface

_ABSENT_PARTS = "mlp", "labels", "two-hop"
_CHOSEN_PARTS = "self-training", "settling"
"""With the absent ones, what ``without`` could name in release 0.1."""
_NETWORKS: dict[str, Any] = {"gcn": GCN, "graphsage": GraphSAGE}
_INTERFACE = Interface(
    {"x": (0, "x"), "edges": (1, "edge_index"), "weight": (2, "edge_weight")}, "logits"
)
_PLAIN_LOOP = (
    "'robust' does not learn by gradient steps on its output. Call robustgnn.fit(model, data) on "
    "it or, in a loop of your own, model.before_first_epoch(data, optimizer)"
)
_NO_FEATURES = (
    "Every node has the same features, and 'robust' stores no labels, so it can learn next to "
    "nothing. Give each node its own feature: data.x = torch.eye(data.num_nodes).to_sparse()"
)


class Robust(NodeClassifier):
    """A GCN or a GraphSAGE, hardened by :func:`robustgnn.harden`.
    :func:`robustgnn.fit` runs the whole training as one epoch, and always starts afresh.

    It takes the form of whatever weights it loads, those of release 0.1 included. Only those read
    the ``n_id`` of ``forward``: each node's row in the training graph, or -1 if it is new.

    Args:
        against: As for :func:`robustgnn.harden`: by default edges, features and injection.
        network: ``"gcn"``, ``"graphsage"``, or ``"auto"`` for the one with the better validation
            score after plain training.
        hidden_channels: Of the network.
        dropout: Of the network.
        epochs: The most in each training of the network; by default those of ``fit``.
        components: A setting of release 0.1, which training ignores with a warning.
        spare: As ``components``.
        without: The parts that release 0.1 was to leave out. A model without ``"self-training"`` or
            ``"settling"`` can load weights, but not train: it would pass for an ablation.

    Attributes:
        network: The GCN or the GraphSAGE.
        guard: As that of :class:`Hardened`; None if it did not help.
        report: What training chose. It is no part of the ``state_dict``.
    """

    default_epochs, local = 1, True
    keeps_no_graph = True
    is_trained: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        against: Threat | Budget | Sequence[Threat] | None = None,
        network: str = "auto",
        hidden_channels: int = 64,
        dropout: float = 0.5,
        epochs: int | None = None,
        components: int | None = None,
        spare: float | None = None,
        without: Collection[str] = (),
    ) -> None:
        super().__init__()
        check_option("network", network, ("auto", *_NETWORKS))
        if epochs is not None:
            check_count("epochs", epochs)
        for part in without:
            check_option("without", part, (*_ABSENT_PARTS, *_CHOSEN_PARTS))
        released = {"components": components, "spare": spare, "without": without or None}
        self._ignored = " or ".join(repr(name) for name in released if released[name] is not None)
        self._ablated = [part for part in without if part in _CHOSEN_PARTS]
        self._epochs = epochs
        self._against = None if against is None else as_threats(against)
        self._kinds = list(_NETWORKS) if network == "auto" else [network]
        self._choice = network  # a plain attribute, which an audit's cache compares
        self._widths = in_channels, out_channels
        self._options = {"hidden_channels": hidden_channels, "dropout": dropout}
        self.register_buffer("is_trained", torch.zeros(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._seed = int(torch.randint(2**62, ()))
        self._become(self._untrained(self._kinds[0]))
        self.is_trained.zero_()

    def _untrained(self, kind: str) -> NodeClassifier:
        with seeded(self._seed):
            return _NETWORKS[kind](*self._widths, **self._options).to(self.is_trained)

    def _become(self, network: Any, guard: Guard | None = None) -> None:
        self.network = network
        self.guard = guard
        self.report: HardeningReport | None = None
        self.train(self.training)

    @property
    def _is_released(self) -> bool:
        return isinstance(self.network, ReleasedRobust)

    def forward(
        self,
        x: Tensor,
        edge_index: GraphLike,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        n_id: Tensor | None = None,
    ) -> Tensor:
        logits = self.decode(self.encode(x, n_id), edge_index, edge_weight, batch)
        if self.training and not self.is_trained:
            refuse_backward(logits, _PLAIN_LOOP)
        return logits

    def encode_once(
        self, x: Tensor, *_: Any, n_id: Tensor | None = None, **__: Any
    ) -> Stage | None:
        return Decoder(self, self.encode(x, n_id)) if self.is_stock else None

    def encode(self, x: Tensor, n_id: Tensor | None = None) -> Tensor:
        ops.check_features(x)
        return self.embed(sparsified(x), n_id)

    def embed(self, x: Tensor, n_id: Tensor | None = None) -> Tensor:
        if self._is_released:
            return self.network.embed(x, n_id)
        h = self.network.embed(x)
        return h if self.guard is None else torch.cat([self.guard.linear(x).to(h.dtype), h], 1)

    def classify(self, h: Tensor, graph: Adjacency) -> Tensor:
        if self.guard is None:
            return self.network.classify(h, graph)
        own, sent, h = self._parts(h)
        return self.guard.gate(own, self.guard.votes(sent, graph), self.network.classify(h, graph))

    def _parts(self, encoded: Tensor) -> tuple[Tensor, ...]:
        """Under a guard: the nodes' own logits, their votes, and the network's encoding."""
        return encoded.tensor_split([self._widths[1], 2 * self._widths[1]], 1)

    def settled(self, x: Tensor) -> Tensor:
        """Which nodes keep their class whatever the edges are: those whose own logits lead by more
        than the gate lets the votes and the network add. Without a guard there are none."""
        return self.settled_among(self.encode(x, torch.full((len(x),), -1, device=x.device)))

    def settled_among(self, encoded: Tensor) -> Tensor:
        if self._is_released:
            return self.network.settled_among(encoded)
        if self.guard is None:
            return torch.zeros(len(encoded), dtype=torch.bool, device=encoded.device)
        gate = self.guard.gate
        votes, cap, model = gate.weights
        best = (gate.scale * self._parts(encoded)[0] + gate.bias).topk(2).values
        return best[:, 0] - best[:, 1] > gate.scale * (2 * cap * (votes > 0) + model)

    def training_step(self, data: Any, optimizer: Optimizer, task: Task | None = None) -> Tensor:
        """Returns the loss. All learning is in :meth:`before_first_epoch`, which this calls if
        nothing has."""
        task = task or NodeClassification()
        if not self.is_trained:
            self.before_first_epoch(data, optimizer, task)
        train, labels = task.labelled(data, "train_mask")
        with torch.no_grad():
            return task.loss(Predictor(self, data, task)()[train], labels)

    def before_first_epoch(self, data: Any, optimizer: Optimizer, task: Task | None = None) -> None:
        """Hardens a new network. Of ``optimizer``, only the rate and the weight decay are read."""
        if self._ablated:
            raise ValueError(
                f"'robust' cannot train without {self._ablated}: robustgnn.harden now chooses its "
                "parts on the validation nodes. Leave 'without' out of models.create"
            )
        if self._ignored:
            warnings.warn(
                f"'robust' is now trained by robustgnn.harden, which has no {self._ignored}, and "
                "so trains as by default. Leave that out of models.create. For more safety from "
                "edge changes, pass against=Edges(...)",
                FutureWarning,
                stacklevel=2,
            )
        task = task or NodeClassification()
        data = with_held_out(data, task)
        options = {key: optimizer.defaults[key] for key in ("lr", "weight_decay")}
        options |= {"task": task, "epochs": self._epochs, "progress": False}
        options["seed"] = int(torch.randint(2**31, ()))
        against = self._against
        if _are_alike(data.x):
            warnings.warn(_NO_FEATURES, stacklevel=2)
            against = against or [Edges(0.05)]  # no feature has a range to move in

        def plain_score(kind: str) -> float:
            return fit(self._untrained(kind), data, **options).val_score

        kind = max(self._kinds, key=plain_score) if len(self._kinds) > 1 else self._kinds[0]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "harden: ")  # the report tells
            hardened = harden(self._untrained(kind), data, against, **options)
        self._become(hardened.model, hardened.guard)
        self.report = hardened.report
        self.is_trained.fill_(1)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Weights of release 0.1 keep their names."""
        if self._is_released:
            return self.network.state_dict(*args, **kwargs)
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        if own.keys() >= {"basis.components", "mlp.first.weight", "labels"}:
            with seeded(self._seed):
                self._become(ReleasedRobust(*self._widths, own).to(self.is_trained))
            state.update({f"{prefix}network.{key}": state.pop(prefix + key) for key in own})
            state[f"{prefix}is_trained"] = torch.ones(())
        elif "is_trained" in own and not self._holds(own):
            kind = "gcn" if "network.first.weight" in own else "graphsage"
            network = self.network if type(self.network) is _NETWORKS[kind] else None
            has_guard = any(key.startswith("guard.") for key in own)
            guard = Guard(_INTERFACE, *self._widths).to(self.is_trained) if has_guard else None
            self._become(network or self._untrained(kind), guard)
        super()._load_from_state_dict(state, prefix, *args)

    def _holds(self, state: Mapping[str, Tensor]) -> bool:
        """Whether these are its own weights, which ``fit`` loads at the end."""
        own = self.state_dict()
        return own.keys() == state.keys() and all(own[k].equal(state[k].to(own[k])) for k in own)


def _are_alike(x: Tensor) -> bool:
    """Whether all rows are equal."""
    if x.layout == torch.strided:
        return bool((x == x[0]).all())
    rows = sparse_rows(x)
    first = rows.weight.new_zeros(x.size(1)).index_add(0, rows.col, rows.weight * (rows.row == 0))
    is_full = rows.weight.count_nonzero() == len(x) * first.count_nonzero()
    return bool(is_full and (rows.weight == first[rows.col]).all())
