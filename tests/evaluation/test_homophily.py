import math

import torch
from torch_geometric.data import Data

from robustgnn import datasets
from robustgnn.attack import Perturbation
from robustgnn.evaluation import analyze_changes, homophily_ratio
from tests.helpers import edges


def graph(text):
    return Data(edge_index=edges(text), y=torch.tensor([0, 0, 1, 1, -1]), num_nodes=5)


def test_the_ratio():
    assert homophily_ratio(graph("0-1, 0-1, 1-2, 2-3, 0-3, 1-3, 2>2, 3-4")) == 0.4
    assert homophily_ratio(graph("0-1, 1-2"), torch.tensor([5, 1, 2, 0, 0])) == 0
    assert math.isnan(homophily_ratio(graph("")))


def test_the_papers_ratios(data_root):
    wanted = {"cora": 0.804, "citeseer": 0.736, "fb100": 0.531, "snap": 0.134}
    assert {name: round(homophily_ratio(datasets.load(name)), 3) for name in wanted} == wanted


def test_changes_by_hand():
    clean = graph("0-1, 1-2, 1-4")
    first = Perturbation.between(clean, graph("0-3, 1-2, 1-4"), target=0)
    second = Perturbation.between(clean, graph("0-1, 1-2, 1-4, 2-3, 2-4"), target=2)
    found = analyze_changes(clean, {0: first, 2: second}, torch.eye(2)[[0, 1, 0, 0, 0]])
    assert (found.flips, found.additions, found.deletions) == (4, 0.75, 0.25)
    assert (found.heterophilous, found.heterophilous_predicted) == (2 / 3, 0)
    assert (found.target_degrees, found.gambit_degrees) == ([1, 1, 1, 1], [0, 3, 0, 1])
