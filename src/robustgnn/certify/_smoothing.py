from __future__ import annotations

import time
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .._files import FilePath, fingerprint
from .._progress import bar
from .._random import seeded
from .._ranks import Ranks
from ..graph import Relation, RelationName, check_count, features
from ..tasks import FrozenModel, NodeClassification, Task, agree, task_for
from ..threats import ESTIMATION, SELECTION, EdgeNoise, Edges
from ._certificate import MAX_RADIUS, Certificate, check_settings
from ._checkpoint import Tally
from ._votes import Voter

CHECKPOINT_SECONDS = 10.0
_REPLAYED = 4


def randomized_smoothing(
    model: Module,
    data: Data | HeteroData,
    p_add: float = 0.001,
    p_del: float = 0.4,
    samples: int = 10_000,
    alpha: float = 0.01,
    seed: int = 0,
    *,
    selection_samples: int | None = None,
    mask: str | None = None,
    relation: RelationName = None,
    directed: bool | None = None,
    new_edge: Mapping[str, Any] | None = None,
    task: Task | None = None,
    max_radius: int = 100,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    distributed: bool = False,
    progress: bool | None = None,
) -> Certificate:
    """Certifies the majority vote of a model over noisy graphs (Bojchevski et al., ICML 2020).

    Args:
        model: Run in eval mode, with its own preprocessing on every sample, and left as found.
        data: The raw graph, from before any defence such as GDC.
        p_add: The probability of adding each absent edge.
        p_del: The probability of deleting each edge.
        samples: How many graphs bound the probabilities. More samples allow larger radii.
        alpha: The chance that one node's certificate is wrong.
        seed: With it, sample ``i`` is always the same graph.
        selection_samples: How many other graphs pick each node's class; by default a tenth as
            many, from 10 to 1,000.
        mask: The nodes that ratios count: by default ``"test_mask"``, or else all with a label.
            Every node is certified.
        relation: Of ``HeteroData``, the edge type that gets the noise, together with its reverse;
            by default the largest at the labelled type. The others are not certified.
        directed: Whether each direction of an edge flips alone. By default, only if some edge
            has no reverse.
        new_edge: The attributes of an added edge, as for :class:`robustgnn.threats.Edges`. The
            certificate covers those values only.
        task: For anything but classifying nodes; see :class:`robustgnn.tasks.Task`.
        max_radius: No larger ``r_add`` or ``r_del`` is tried; at most 1,000.
        batch_size: The most samples that a library model takes at once. It changes no result.
        checkpoint: A file that gets the votes every ten seconds. The same call resumes from it.
        distributed: Share the samples among the ranks of ``torch.distributed``. All make the same
            call, and get the result that one process would. Rank 0 keeps the checkpoint.
        progress: Show a bar; by default, on a terminal.
    """
    check_settings(p_add, p_del, alpha, max_radius)
    check_count("samples", samples)
    ranks = Ranks(distributed)
    if selection_samples is None:
        selection_samples = min(max(samples // 10, 10), 1000)
    check_count("selection_samples", selection_samples)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    if max_radius > MAX_RADIUS:
        raise ValueError(f"Expected a 'max_radius' of at most {MAX_RADIUS:,}, got {max_radius:,}")
    task = task_for(data, task)
    changes = Edges(0, new_edge=new_edge, directed=directed, relation=relation).on(data)
    graph, noise = changes.graph, changes.noise(p_add, p_del, seed)
    check_count("num_nodes", graph.num_nodes)
    labels = _labels(task, data, mask)
    counts = {SELECTION: int(selection_samples), ESTIMATION: int(samples)}
    with torch.no_grad(), seeded(seed, changes.device), changes.frozen(model, task) as held:
        voter = Voter(held, noise, batch_size)
        replay = voter.each(_REPLAYED)
        key = _key(held, noise, counts) if checkpoint is not None or distributed else ""
        ranks.check_same(key, "weights, data and settings")
        path = None if ranks.rank else checkpoint
        none = held.clean.new_zeros(2, *held.clean.shape, dtype=torch.long)
        tally = Tally(key, held.clean, none, replay).resumed(path, voter)
        tally.votes.copy_(ranks.summed(tally.votes))
        votes = _count(voter, ranks, tally, counts, path, False if ranks.rank else progress).cpu()
    result = Certificate(
        selected=votes[SELECTION].argmax(1),
        votes=votes[ESTIMATION],
        p_add=noise.p_add,
        p_del=noise.p_del,
        alpha=float(alpha),
        max_radius=int(max_radius),
        directed=graph.directed,
        graph=graph.fingerprint,
        ignores_graph=_ignores_graph(noise, replay, held.clean),
        relation=graph.key if isinstance(graph, Relation) else None,
        new_edge=changes.view.new_edge(held.reads),
        edges_differ=changes.view.edges_differ(held.reads),
        model_notes=[note[0].upper() + note[1:] for note in held.notes],
        **labels,
    )
    certifies_nothing = result.radii.shape[1] + result.radii.max() <= 1
    for note in result.notes if result.ignores_graph or certifies_nothing else result.model_notes:
        warnings.warn(note, stacklevel=2)
    return result


def _key(held: FrozenModel, noise: EdgeNoise, counts: dict[int, int]) -> str:
    """The fingerprint of the weights, the data and the settings."""
    view, state = noise.view, held.model.state_dict()
    weights = fingerprint(*(part for item in state.items() for part in item))
    run = view.graph.fingerprint, noise.p_add, noise.p_del, noise.seed, counts
    return fingerprint(weights, *features(view.data), *run, *view.contents(held.reads))


def _count(
    voter: Voter,
    ranks: Ranks,
    tally: Tally,
    counts: dict[int, int],
    path: FilePath | None,
    progress: bool | None,
) -> Tensor:
    total, done, saved = sum(counts.values()), sum(map(tally.done, counts)), time.monotonic()
    with bar(None, "Smoothing", progress, total=total, initial=done) as shown:
        try:
            for stream, count in counts.items():
                for size, votes in voter.shared_votes(ranks, stream, tally.done(stream), count):
                    tally.votes[stream].add_(votes)
                    shown.update(size)
                    if time.monotonic() - saved >= CHECKPOINT_SECONDS:
                        tally.save(path)
                        saved = time.monotonic()
        finally:
            tally.save(path)
    return tally.votes


def _ignores_graph(noise: EdgeNoise, replay: Tensor, clean: Tensor) -> bool:
    """Judged on those of the first samples that differ from the clean graph."""
    differs = [len(noise.sample(SELECTION, index)) > 0 for index in range(len(replay))]
    return any(differs) and all(agree(logits, clean) for logits in replay[differs])


def _labels(task: Task, data: Any, mask: str | None) -> dict[str, Any]:
    """The fields of a :class:`Certificate` that tell what is right."""
    store, count = task.store(data), task.nodes(data).size(1)
    scored = torch.full((count,), -1)
    if mask is None and isinstance(task, NodeClassification) and "y" not in store:
        return {"labels": scored}
    known = task.labels(data).cpu().clamp(min=-1)
    if mask is None and "test_mask" not in store:
        scored = known
    else:
        ids = task.labelled(data, mask or "test_mask")[0].cpu()
        scored[ids] = known[ids]
    masks = {
        name: value.cpu()
        for name, value in store.items()
        if isinstance(value, Tensor) and value.dtype == torch.bool and value.shape == (count,)
    }
    stacked = torch.stack(list(masks.values())) if masks else None
    return {"labels": scored, "all_labels": known, "masks": stacked, "mask_names": list(masks)}
