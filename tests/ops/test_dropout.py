import pytest
import torch

from robustgnn import ops


@pytest.mark.parametrize("p", [0.0, 0.1, 0.5, 0.6, 1.0])
def test_entries_drop_independently_at_the_rate_and_the_rest_make_up_for_it(p):
    x = (torch.rand(4, 50_001) + 1).t().requires_grad_()
    out = ops.dropout(x, p)
    gone = (out == 0).double()
    pairs = gone.t() @ gone / len(gone)
    expected = torch.full_like(pairs, p * p).fill_diagonal_(p)
    torch.testing.assert_close(pairs, expected, atol=0.01, rtol=0)
    factor = (out != 0) / max(1 - p, 1e-9)
    torch.testing.assert_close(out, x * factor, atol=0, rtol=1e-4)
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], factor, atol=0, rtol=1e-4)
