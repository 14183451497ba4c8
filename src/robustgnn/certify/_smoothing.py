from __future__ import annotations

import time
import warnings

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData

from .._files import FilePath, fingerprint
from .._progress import bar
from .._random import seeded
from .._ranks import Ranks
from ..graph import Relation, RelationName, check_count, features, node_store, simple_graph
from ..models import frozen, weights_fingerprint
from ..training import ESTIMATION, SELECTION, EdgeNoise, classes, labelled
from ._certificate import Certificate, check_settings
from ._votes import Tally, Voter

CHECKPOINT_SECONDS = 10.0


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
    max_radius: int = 100,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    distributed: bool = False,
    progress: bool | None = None,
) -> Certificate:
    """Certifies the majority vote of a model over noisy graphs (Bojchevski et al., ICML 2020).

    Args:
        model: Run in eval mode, with its own preprocessing on every sample, and left as found.
        data: The raw, unweighted graph.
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
        max_radius: No larger ``r_add`` or ``r_del`` is tried.
        batch_size: How many samples a library model takes at once, if it can.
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
    graph = simple_graph(data, relation, directed)
    check_count("num_nodes", graph.num_nodes)
    noise, labels = EdgeNoise(graph, p_add, p_del, seed), _scored(node_store(data), mask)
    counts = {SELECTION: int(selection_samples), ESTIMATION: int(samples)}
    with torch.no_grad(), seeded(seed, graph.edges.device), frozen(model, data, graph) as call:
        clean, voter = call(graph.edge_index).double(), Voter(call, noise, batch_size)
        run = graph.fingerprint, noise.p_add, noise.p_del, noise.seed, counts
        keyed = checkpoint is not None or distributed
        key = fingerprint(weights_fingerprint(model), *features(data), *run) if keyed else ""
        ranks.check_same(key, "weights, data and settings")
        path = None if ranks.rank else checkpoint
        tally = Tally(key, clean, clean.new_zeros(2, *clean.shape, dtype=torch.long)).resumed(path)
        tally.votes.copy_(ranks.summed(tally.votes))
        votes = _count(voter, ranks, tally, counts, path, False if ranks.rank else progress).cpu()
        ignores_graph = _ignores_graph(voter, clean)
    settings = noise.p_add, noise.p_del, float(alpha), int(max_radius), graph.directed
    selected = votes[SELECTION].argmax(1)
    result = Certificate(
        selected,
        votes[ESTIMATION],
        labels,
        *settings,
        graph.fingerprint,
        ignores_graph,
        graph.key if isinstance(graph, Relation) else None,
    )
    if ignores_graph or result.radii.shape[1] + result.radii.max() <= 1:  # nothing is certified
        for note in result.notes:
            warnings.warn(note, stacklevel=2)
    return result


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


def _ignores_graph(voter: Voter, clean: Tensor) -> bool:
    """Judged on the first few samples that differ from the clean graph."""
    noise = voter.noise
    drawn = (noise.sample(SELECTION, index) for index in range(4))
    changed = [edges for edges in drawn if not torch.equal(edges, noise.graph.edge_index)]
    return bool(changed) and all(torch.equal(voter.model(e).double(), clean) for e in changed)


def _scored(data: Data, mask: str | None) -> Tensor:
    labels = torch.full((data.num_nodes,), -1)
    if mask is None and "y" not in data:
        return labels
    if mask is None and "test_mask" not in data:
        return classes(data).cpu().clamp(min=-1)
    nodes, known = labelled(data, mask or "test_mask")
    return labels.scatter(0, nodes.cpu(), known.cpu())
