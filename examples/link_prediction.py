"""Trains and attacks a link predictor, through a task of its own."""

import torch
from torch_geometric import seed_everything
from torch_geometric.nn import GCN
from torch_geometric.utils import negative_sampling, to_undirected

import robustgnn
from robustgnn.attack import AdaptiveAttack
from robustgnn.evaluation import score
from robustgnn.tasks import Task
from robustgnn.threats import Edges


class LinkPrediction(Task):
    """Each pair in ``edge_label_index`` is an example, scored by its ends' embeddings."""

    def labels(self, data):
        return data.edge_label

    def nodes(self, data):
        return data.edge_label_index

    def read(self, embeddings, data):
        first, second = embeddings[data.edge_label_index]
        return (first * second).sum(1)  # one logit for each pair


seed_everything(0)  # negative_sampling draws from Python's own generator
data = robustgnn.datasets.synthetic(300, homophily=0.95, degree=10, num_features=16)
links = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
hidden, shown = links[:, torch.randperm(links.size(1))].tensor_split([400], 1)
absent = negative_sampling(data.edge_index, data.num_nodes, 400)
data.edge_index = to_undirected(shown)
data.edge_label_index = torch.cat([hidden, absent], 1)
data.edge_label = (torch.arange(800) < 400).long()
part = torch.arange(800) % 4
data.train_mask, data.val_mask, data.test_mask = part < 2, part == 2, part == 3

task = LinkPrediction(metric="roc_auc")
model = GCN(16, 32, num_layers=2, out_channels=16)
robustgnn.fit(model, data, task=task)
flips = AdaptiveAttack(epochs=20)(data, Edges(0.05), model=model, task=task)
clean, attacked = score(model, data, task=task), score(model, data, flips, task=task)
print(f"ROC-AUC {clean:.3f}, and {attacked:.3f} after {len(flips)} flips")
