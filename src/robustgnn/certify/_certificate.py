from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._files import FilePath, load_archive, save_archive
from ..graph import EdgeType, check_count, check_option, check_probabilities
from ..tasks import node_list
from ._bounds import Regions, samples_needed, staircase, upper_bound

ABSTAIN = -1
_VERSION = 3
MAX_RADIUS = 1000


def check_settings(p_add: float, p_del: float, alpha: float, max_radius: int) -> None:
    check_probabilities(p_add=p_add, p_del=p_del, alpha=alpha)
    check_count("max_radius", max_radius)
    if alpha in (0, 1):
        raise ValueError(f"Expected 'alpha' strictly between 0 and 1, got {alpha}")
    if p_add == p_del == 0:
        raise ValueError("Without noise nothing can be certified: set 'p_add', 'p_del' or both")


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What the votes of a smoothed model prove, node by node. Its tensors are on the CPU.

    For each node, with probability at least ``1 − alpha`` over the samples: unless it abstains,
    the smoothed model predicts :attr:`prediction` on the clean graph, and on every graph within a
    certified radius of it. Nothing is promised of the model without the noise.

    Attributes:
        selected: ``[nodes]``, the class that a first set of samples favoured.
        votes: ``[nodes, classes]``, from a second, independent set.
        labels: ``[nodes]``, the true class of each node that ratios count, and −1 for the others.
        p_add: The probability of adding each absent edge.
        p_del: The probability of deleting each edge.
        alpha: The chance that one node's certificate is wrong.
        max_radius: No larger ``r_add`` or ``r_del`` is tried.
        directed: Whether a radius counts directed edges, or undirected ones.
        graph: The fingerprint of the graph.
        ignores_graph: Whether a noisy graph gave exactly the logits of the clean one.
        relation: In a heterogeneous graph, the edge type whose changes are certified.
        new_edge: The weight and attributes of an added edge. No other values are certified.
        edges_differ: Whether the edges have values of their own, which makes deletions harder to
            certify.
        model_notes: What was noticed of the model that may make the result overstate robustness.
        all_labels: ``[nodes]``, every known class, for ratios over other nodes.
        masks: ``[len(mask_names), nodes]``, the data's boolean masks.
        mask_names: Their names.
    """

    selected: Tensor
    votes: Tensor
    labels: Tensor
    p_add: float
    p_del: float
    alpha: float = 0.01
    max_radius: int = 100
    directed: bool = False
    graph: str | None = None
    ignores_graph: bool = False
    relation: EdgeType | None = None
    new_edge: dict[str, Any] = field(default_factory=dict)
    edges_differ: bool = False
    model_notes: list[str] = field(default_factory=list)
    all_labels: Tensor | None = None
    masks: Tensor | None = None
    mask_names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.relation is not None:
            object.__setattr__(self, "relation", tuple(self.relation))
        check_settings(self.p_add, self.p_del, self.alpha, self.max_radius)
        votes, selected = self.votes, self.selected
        if not (
            votes.dim() == 2
            and selected.shape == self.labels.shape == votes.shape[:1]
            and votes.dtype == selected.dtype == torch.long
            and ((votes >= 0).all(1) & (votes.sum(1) == self.samples)).all()
            and ((selected >= 0) & (selected < votes.size(1))).all()
        ):
            raise ValueError(
                "Expected int64 'votes' of shape [nodes, classes] with equal row sums, and a "
                "class in 'selected' and an entry in 'labels' for each node"
            )

    @property
    def samples(self) -> int:
        return int(self.votes[:1].sum())

    @property
    def _level(self) -> float:
        """Bonferroni: one lower bound, and an upper bound for each other class."""
        return self.alpha / self.votes.size(1)

    def _regions(self, r_add: int, r_del: int) -> Regions:
        return Regions(r_add, r_del, self.p_add, self.p_del, self.edges_differ)

    @cached_property
    def radii(self) -> Tensor:
        """``radii[node, r_add]`` is the largest ``r_del`` certified with it, or −1."""
        others = self.votes.scatter(1, self.selected.unsqueeze(1), 0)
        counts = others.sum(1).numpy(), others.amax(1).numpy()
        missing, rival = (upper_bound(count, self.samples, self._level) for count in counts)
        return torch.from_numpy(staircase(missing, rival, self._regions, self.max_radius))

    @property
    def abstained(self) -> Tensor:
        """Where the votes do not settle the prediction, even on the clean graph."""
        return self.radii[:, 0] < 0

    @property
    def prediction(self) -> Tensor:
        """The smoothed model's class for each node, or :data:`ABSTAIN`."""
        return self.selected.masked_fill(self.abstained, ABSTAIN)

    @property
    def max_add(self) -> Tensor:
        """Each node's certified additions, with no deletion; −1 if it abstains."""
        return (self.radii >= 0).sum(1) - 1

    @property
    def max_del(self) -> Tensor:
        """Each node's certified deletions, with no addition; −1 if it abstains."""
        return self.radii[:, 0].clone()

    def is_certified(self, r_add: int = 0, r_del: int = 0) -> Tensor:
        """For each node, against up to ``r_add`` additions together with ``r_del`` deletions."""
        check_count("r_add", r_add, 0)
        check_count("r_del", r_del, 0)
        return (self.radii[:, r_add : r_add + 1] >= r_del).any(1)

    @cached_property
    def _correct(self) -> Tensor:
        if not (self.labels >= 0).any():
            raise ValueError("This needs true labels, and the certified data had no 'y'")
        return (self.selected == self.labels) & ~self.abstained

    def certified_ratio(self, r_add: int = 0, r_del: int = 0, mask: Any = None) -> float:
        """R: the share of the scored nodes that are both correct and certified.

        Args:
            mask: Other nodes to score: a boolean mask, its name in the data, or ids.
        """
        safe = self.is_certified(r_add, r_del)
        if mask is None:
            return int((self._correct & safe).sum()) / int((self.labels >= 0).sum())
        if isinstance(mask, str):
            check_option("mask", mask, self.mask_names)
            mask = self.masks[self.mask_names.index(mask)]  # type: ignore[index]
        nodes = node_list(mask, len(safe))
        labels = (self.labels if self.all_labels is None else self.all_labels)[nodes]
        if not nodes or (labels < 0).any():
            raise ValueError("Expected 'mask' to select nodes whose labels the certificate has")
        return int(((self.selected[nodes] == labels) & safe[nodes]).sum()) / len(nodes)

    @property
    def accuracy(self) -> float:
        """R(0, 0). An abstention counts as wrong."""
        return self.certified_ratio()

    @property
    def ratios(self) -> Tensor:
        """``ratios[r_add, r_del]`` is R, as far as any node is certified."""
        radii, size = self.radii[self._correct], max(int(self.radii.max()), 0) + 2
        counts = torch.stack([(column + 1).bincount(minlength=size) for column in radii.t()])
        return counts.flip(1).cumsum(1).flip(1)[:, 1:].double() / (self.labels >= 0).sum()

    @property
    def accumulated(self) -> float:
        """AC, the accumulated certifications: the sum of R over every radius but (0, 0)."""
        return float(self.ratios.flatten()[1:].sum())

    @property
    def mean_radii(self) -> tuple[float, float]:
        """The means of :attr:`max_add` and :attr:`max_del` over the correct scored nodes."""
        add, delete = (r[self._correct].double().mean() for r in (self.max_add, self.max_del))
        return float(add), float(delete)

    def samples_needed(self, r_add: int = 0, r_del: int = 0) -> int | None:
        """How many samples certify this radius if all agree; None if this noise cannot."""
        check_count("r_add", r_add, 0)
        check_count("r_del", r_del, 0)
        return samples_needed(self._regions(r_add, r_del), self._level)

    @property
    def limited_by_samples(self) -> Tensor:
        """Where every vote agreed, so that only more samples could certify more."""
        return self.votes.gather(1, self.selected.unsqueeze(1))[:, 0] == self.samples

    @property
    def capped(self) -> Tensor:
        """Where a radius reached :attr:`max_radius`, and may be larger."""
        return torch.maximum(self.max_add, self.max_del) == self.max_radius

    @property
    def notes(self) -> list[str]:
        """What limits this certificate."""
        notes, limited = [], self.limited_by_samples & ~self.capped
        if self.samples < (needed := self.samples_needed() or 0):
            notes.append(
                f"Every node abstains: at alpha={self.alpha}, a prediction takes at least "
                f"{needed} samples, and there were {self.samples}"
            )
        elif limited.any():
            add, delete = (int(r[limited].max()) + 1 for r in (self.max_add, self.max_del))
            steps = {f"r_add={add}": (add, 0), f"r_del={delete}": (0, delete)}
            counts = {name: self.samples_needed(*radius) for name, radius in steps.items()}
            notes.append(
                f"The sample count limits the radii of {int(limited.sum())} nodes, where all "
                f"{self.samples:,} votes agreed"
                + "".join(f"; {name} takes {n:,}" for name, n in counts.items() if n)
            )
        if self.capped.any():
            notes.append(f"{int(self.capped.sum())} nodes reached max_radius={self.max_radius}")
        if self.ignores_graph:
            notes.append(
                "The noise did not change the logits. If the model keeps a graph of its own, this "
                "says nothing of changes to that graph"
            )
        return notes + self.model_notes

    def plot(self, ax: Any = None) -> Any:
        """Draws R as a heat map, and returns the Matplotlib axes. It needs ``robustgnn[plot]``."""
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("Plotting needs Matplotlib: install the 'plot' extra") from error
        ax, grid = ax or pyplot.subplots(layout="constrained")[1], self.ratios.numpy()
        image = ax.imshow(grid, "Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
        ax.set(xlabel="Deleted edges", ylabel="Added edges")
        ax.locator_params(integer=True, min_n_ticks=1)
        ax.figure.colorbar(image, ax=ax, label="Correct and certified")
        return ax

    def save(self, path: FilePath) -> None:
        """Writes an ``.npz`` archive, atomically, under exactly this name."""
        header = {f.name: getattr(self, f.name) for f in fields(self)}
        tensors = {k: header.pop(k) for k, v in list(header.items()) if isinstance(v, Tensor)}
        save_archive(path, "certificate", _VERSION, header, **tensors)

    @classmethod
    def load(cls, path: FilePath) -> Certificate:
        """Reads what :meth:`save` wrote. Nothing is unpickled."""
        return load_archive(path, "certificate", _VERSION, cls)

    def __repr__(self) -> str:
        lines = [
            f"Certificate of {len(self.votes)} nodes: p_add={self.p_add}, p_del={self.p_del}, "
            f"{self.samples:,} samples, alpha={self.alpha}; {int(self.abstained.sum())} abstain"
        ]
        if self.relation:
            lines.append(f"Only changes to {self.relation} and its reverse are certified")
        if self.new_edge:
            lines.append(f"Added edges are certified only with the values {self.new_edge}")
        if scored := int((self.labels >= 0).sum()):
            add, delete = self.mean_radii
            lines.append(
                f"On {scored} nodes: accuracy {self.accuracy:.1%}, AC {self.accumulated:.2f}, "
                f"mean radii {add:.2f} added and {delete:.2f} deleted"
            )
        return "\n".join(lines + self.notes)
