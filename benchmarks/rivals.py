"""Other libraries' models, and trained ones of ours."""

from __future__ import annotations

import importlib
import sys
from typing import Any
from unittest.mock import MagicMock

import scipy.sparse
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_scipy_sparse_matrix

import robustgnn
from robustgnn.training import NodeTask


def deeprobust(module: str) -> Any:
    """Install it with ``pip install --no-deps deeprobust==0.2.11 scikit-learn``. Its packages
    import much that the timed classes never call."""
    unused = "gensim gensim.models networkx torch_scatter torch_sparse matplotlib matplotlib.pyplot"
    for name in unused.split():
        sys.modules.setdefault(name, MagicMock())
    return importlib.import_module(f"deeprobust.graph.{module}")


def as_arrays(data: Data) -> tuple[Any, ...]:
    """DeepRobust's features, adjacency matrix, labels, and training and validation ids."""
    adj = to_scipy_sparse_matrix(data.edge_index, num_nodes=data.num_nodes).tocsr()
    ids = (mask.nonzero().flatten().numpy() for mask in (data.train_mask, data.val_mask))
    return scipy.sparse.csr_matrix(data.x.numpy()), adj, data.y.numpy(), *ids


def trained(name: str, data: Data, seed: int = 0, **options: Any) -> Module:
    """One of ours, or ``"pyg-gcn"``."""
    width, classes = data.num_features, int(data.y.max()) + 1
    if name == "pyg-gcn":
        model = GCN(width, 64, 2, classes, dropout=0.5)
    else:
        model = robustgnn.models.create(name, width, classes, seed=seed)
    robustgnn.fit(model, data, seed=seed, **options)
    return model.eval()


def percent(model: Module, data: Data) -> str:
    return f"{100 * NodeTask(model, data).accuracy():.1f}"
