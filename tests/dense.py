"""The papers' formulas on dense matrices, whose rows are the targets. They use no library code."""

import torch


def adjacency(edge_index, weight, targets, sources=None):
    weight = torch.ones(edge_index.size(1)) if weight is None else weight
    matrix = torch.zeros(targets, targets if sources is None else sources, dtype=torch.float64)
    return matrix.index_put((edge_index[1], edge_index[0]), weight.double(), accumulate=True)


def without_diagonal(a):
    return a * (1 - torch.eye(len(a), dtype=a.dtype))


def _safe(total):
    return torch.where(total > 0, total, 1)


def row_normalized(a):
    return a / _safe(a.sum(1, keepdim=True))


def sym_normalized(a, bipartite=False):
    received, sent = a.sum(1), a.sum(0)
    source = sent if bipartite else torch.where(received > 0, received, sent)
    return a / _safe(received).sqrt().unsqueeze(1) / _safe(source).sqrt()


def with_loops(a):
    return a + torch.diag((a.diagonal() == 0).double())


def _robust(cost, x, a, temperature, k):
    rows = []
    for row in a:
        ids = sorted((row > 0).nonzero().flatten().tolist(), key=lambda i: -row[i].item())[:k]
        if not ids:
            rows.append(x.new_zeros(x.size(1)))
            continue
        points, w = x[ids], row[ids]
        s = (-cost(points, w) / temperature).softmax(0)
        rows.append(row.sum() * (s * w) @ points / (s * w).sum())
    return torch.stack(rows)


def soft_medoid(x, a, temperature=1.0, k=None):
    return _robust(lambda p, w: (p[:, None] - p).norm(dim=2) @ w, x, a, temperature, k)


def soft_median(x, a, temperature=1.0, k=None):
    def cost(points, w):
        median = []
        for values in points.t():
            reached = (values <= values[:, None]).double() @ w >= (0.5 - 1e-6) * w.sum()
            median.append(values[reached].min())
        return (points - torch.stack(median)).norm(dim=1) / points.size(1) ** 0.5

    return _robust(cost, x, a, temperature, k)


def diffusion(a, alpha=0.15, t=None):
    eye = torch.eye(len(a), dtype=torch.float64)
    step = sym_normalized(a + eye)
    if t is not None:
        return torch.matrix_exp(-t * (eye - step))
    return alpha * torch.linalg.inv(eye - (1 - alpha) * step)


def truncated(a, rank):
    u, s, vh = torch.linalg.svd(a)
    product = u[:, :rank] * s[:rank] @ vh[:rank]
    return product * (product.abs() > 1e-11)


def purified(source, target, relations, top_t, floor=None):
    """The output and the kept neighbours, from [nodes, heads, channels] features."""
    prior = torch.eye(len(target), dtype=torch.float64)
    for relation in reversed(relations):
        prior = prior @ row_normalized(relation)
    e = torch.einsum("vhc,uhc->vuh", target, source)
    confidence = prior * e.sum(2)
    rows, kept = [], []
    for v in range(len(target)):
        near = (prior[v] > 0).nonzero().flatten().tolist()
        ids = sorted(near, key=lambda u: -confidence[v, u].item())[:top_t]
        if floor is not None and ids:
            ids = [u for u in ids if confidence[v, u] >= floor * confidence[v, ids[0]].clamp(min=0)]
        rows.append(torch.einsum("uh,uhc->hc", e[v, ids].softmax(0), source[ids]))
        kept += [(u, v) for u in sorted(ids)]
    return torch.stack(rows), kept
