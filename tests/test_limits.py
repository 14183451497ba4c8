"""What is quadratic by nature refuses a large graph, and names the alternative."""

import pytest
import torch
from torch_geometric.data import Data

from robustgnn import fit, models, nn, ops
from robustgnn.attack import Metattack

COUNT = 100_001
STAR = torch.stack([torch.arange(1, COUNT), torch.zeros(COUNT - 1).long()])
X, MASK = torch.zeros(COUNT, 2), torch.arange(COUNT) < 4
DATA = Data(X, STAR, y=torch.arange(COUNT) % 2, train_mask=MASK, val_mask=MASK)


@pytest.mark.parametrize(
    ("call", "alternative"),
    [
        (lambda: Metattack()(DATA, 1), "PRBCD"),
        (lambda: fit(models.create("prognn", 2, 2), DATA), "robust"),
        (lambda: nn.LowRankAdj()(STAR), "nonnegative=False"),
        (lambda: models.create("gcn-svd", 2, 2)(X, STAR), "nonnegative=False"),
        (lambda: ops.soft_medoid(X, STAR), "Soft Median"),
        (lambda: nn.SoftMedoidAggr(reduce="mean")(X[1:], STAR[1]), "Soft Median"),
        (lambda: nn.SoftMedoidConv(2, 2)(X, STAR), "Soft Median"),
        (lambda: ops.nearest(X, 3), "han-robust"),
    ],
)
def test_it_refuses(call, alternative):
    with pytest.raises(ValueError, match=alternative):
        call()


def test_the_alternatives_take_a_hub():
    for out in (ops.soft_median(X + 1, STAR), ops.soft_medoid(X + 1, STAR, k=64)):
        torch.testing.assert_close(out[0], torch.full((2,), COUNT - 1.0), rtol=1e-3, atol=0)
    nn.LowRankAdj().check_size(COUNT, torch.arange(COUNT) // 1000)
