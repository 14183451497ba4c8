"""The search that prices each node."""

import torch

from robustgnn import datasets
from robustgnn.attack import AdaptiveAttack, QuickAttack
from robustgnn.evaluation import score
from robustgnn.threats import Edges


class Counting(torch.nn.Module):
    """A node is right while its degree has moved by less than its price. There is no gradient."""

    def __init__(self, data, price):
        super().__init__()
        self.keeps_no_graph = True
        self.signs, self.price = 2.0 * data.y - 1, price
        self.degree = data.edge_index[1].bincount(minlength=data.num_nodes)

    def forward(self, x, edge_index):
        moved = (edge_index[1].bincount(minlength=len(x)) - self.degree).abs()
        return self.signs * (self.price - moved - 0.5)


def test_it_pays_for_the_cheapest_nodes():
    data = datasets.synthetic(400, num_classes=2, num_features=4, split=(0.45, 0.45, 0.1))
    nodes, price = data.test_mask.nonzero()[:, 0], torch.full((400,), 50)
    price[nodes] = torch.tensor([1, 2, 3, 50]).repeat(10)
    model, threat = Counting(data, price), Edges(10 * 1 + 10 * 2, mode="add")
    assert score(model, data, QuickAttack()(data, threat, model=model)) <= 0.5
    assert AdaptiveAttack(epochs=8)(data, threat, model=model).scores["cheapest"] <= 0.5
