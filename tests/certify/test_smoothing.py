import copy
import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from robustgnn import models, nn
from robustgnn.certify import ABSTAIN, Certificate, randomized_smoothing
from robustgnn.graph import SimpleGraph
from robustgnn.threats import ESTIMATION, Edges
from tests.helpers import edges
from tests.test_released import STORED, released, stored
from tests.victims import Plain, Weighted, attributed, small, trained

pytestmark = pytest.mark.filterwarnings("ignore:The sample count", "ignore:Every node abstains")
NOISE = {"p_add": 0.01, "p_del": 0.4}


def by_loop(model, data, samples):
    noise = Edges(0).on(data).noise(**NOISE)
    outs = [model.eval()(data.x, noise.sample(ESTIMATION, i).edge_index) for i in range(samples)]
    return sum(torch.eye(3).long()[out.argmax(1)] for out in outs)


@pytest.mark.parametrize("noise", [(0.15, 0.6), (0.3, 0), (0, 0.7)])
@pytest.mark.parametrize(("count", "text"), [(5, "0-1, 1-2, 2-3, 3-4"), (4, "0>1, 1>2, 3>2, 2>1")])
def test_no_change_within_a_radius_moves_the_exact_smoothed_model(count, text, noise):
    data = Data(torch.eye(3)[[0, 0, 1, 2, 1]][:count] + torch.rand(count, 3) / 3, edges(text))
    graph, model = SimpleGraph.of(data), models.create("gcn", 3, 3, hidden_channels=3).eval()
    for linear in (model.first, model.second):
        torch.nn.init.eye_(linear.weight)
    cert = randomized_smoothing(model, data, *noise, samples=3000, alpha=0.001, max_radius=12)

    states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=graph.num_pairs))).double()
    which, ids = states.nonzero().t()
    pairs = graph.pairs(ids) + which * count
    pairs = pairs if graph.directed else torch.cat([pairs, pairs.flip(0)], 1)
    wins = torch.eye(3).double()[model(data.x.repeat(len(states), 1), pairs).argmax(1)]
    smoothed = wins.view(*[2] * graph.num_pairs, -1)
    one_pair = torch.tensor([[1 - noise[0], noise[0]], [noise[1], 1 - noise[1]]]).double()
    for axis in range(graph.num_pairs):
        smoothed = torch.tensordot(one_pair, smoothed, ([1], [axis])).movedim(0, axis)
    exact = smoothed.reshape(len(states), count, 3).argmax(2)

    clean = graph.has(torch.arange(graph.num_pairs)).double()
    added, deleted = (states > clean).sum(1), (states < clean).sum(1)
    radii = zip(added.tolist(), deleted.tolist(), strict=True)
    covered = torch.stack([cert.is_certified(*radius) for radius in radii])
    assert covered[added + deleted > 0].any() and (exact != cert.selected).any()
    assert (exact == cert.prediction)[covered].all()


@pytest.mark.parametrize(
    "make",
    [
        trained,
        lambda: trained("graphsage"),
        lambda: trained("gcn-svd", rank=6),
        lambda: trained("graphsage-smgdc", k=8),
        lambda: nn.Preprocessed(nn.GDC(k=4), trained(Weighted)),
    ],
)
def test_the_votes_are_those_of_the_whole_model_on_each_raw_sample(make):
    model, data = make(), small()
    wanted = by_loop(model, data, 12)
    assert 0 < (wanted.amax(1) < 12).sum() < 80
    for batch_size in (None, 1, 5):
        cert = randomized_smoothing(model, data, **NOISE, samples=12, batch_size=batch_size)
        assert torch.equal(cert.votes, wanted)


def test_threads_change_nothing(request):
    first = randomized_smoothing(trained(), small(), **NOISE, samples=200)
    request.getfixturevalue("small_chunks")
    assert torch.equal(
        randomized_smoothing(trained(), small(), **NOISE, samples=200).votes, first.votes
    )


def test_a_cache_and_train_mode_are_bypassed_then_restored():
    model, plain, data = trained(Plain, cached=True).train(), Plain(), small()
    plain.load_state_dict(model.state_dict())
    cache, state = model.first._cached_edge_index, torch.get_rng_state()
    cert = randomized_smoothing(model, data, **NOISE, samples=20)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(cert.votes, by_loop(plain, data, 20))
    assert "forward" not in vars(model.first.lin)
    assert model.dropout.training and model.first._cached_edge_index is cache


def test_too_few_samples_abstain_and_say_how_many_would_do():
    with pytest.warns(UserWarning, match="at least 12 samples"):  # 2⁻¹² < 0.001 / 3 < 2⁻¹¹
        cert = randomized_smoothing(trained(), small(), samples=9, alpha=0.001)
    assert (cert.prediction == ABSTAIN).all() and not cert.is_certified(0, 0).any()
    assert not randomized_smoothing(trained(), small(), samples=12, alpha=0.001).abstained.all()


def test_a_model_that_ignores_the_graph_is_pointed_out():
    with pytest.warns(UserWarning, match="did not change the logits"):
        randomized_smoothing(trained("mlp"), small(), samples=20)


class Restless(Plain):
    """Random even in eval mode. It calls ``stop`` after so many calls."""

    left, stop = 10**9, None

    def forward(self, x, edge_index):
        self.left -= 1
        if self.left < 0:
            self.stop()
        return super().forward(x + torch.randn_like(x), edge_index)


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_a_killed_run_resumes_to_the_same_result(tmp_path):
    path, model = tmp_path / "votes", trained(Restless)
    torch.save(model.state_dict(), tmp_path / "weights")
    code = f"""
from tests.certify.test_smoothing import *
from robustgnn.certify import _smoothing
_smoothing.CHECKPOINT_SECONDS, model = 0, Restless()
model.load_state_dict(torch.load({str(tmp_path / "weights")!r}))
model.left, model.stop = 40, lambda: signal.raise_signal(signal.SIGKILL)
randomized_smoothing(model, small(), samples=40, checkpoint={str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert done.returncode == -signal.SIGKILL
    whole = randomized_smoothing(model, small(), samples=40)
    model.left = 30  # too few for all 50 samples
    resumed = randomized_smoothing(model, small(), samples=40, checkpoint=path)
    assert torch.equal(resumed.votes, whole.votes) and torch.equal(resumed.selected, whole.selected)


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    path, model = tmp_path / "votes", trained("gcn-smgdc", k=4)
    call = {"model": model, "data": small(), "samples": 3, "checkpoint": path}
    randomized_smoothing(**call)
    before, hotter = path.read_bytes(), copy.deepcopy(model)
    hotter.aggr.temperature = 100
    for change in ({"model": hotter}, {"data": small(seed=1)}, {"seed": 1}, {"p_del": 0.5}):
        with pytest.raises(ValueError, match="another run"):
            randomized_smoothing(**call | change)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "options",
    [
        {"p_add": 0, "p_del": 0},
        {"p_del": 40},
        {"alpha": 0},
        {"samples": 0},
        {"mask": "m"},
        {"max_radius": 10**6},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=f"'{options.get('mask') or next(iter(options))}'"):
        randomized_smoothing(trained(), small(), **options)


@pytest.mark.cuda
@pytest.mark.parametrize("make", ["gcn", Plain])
def test_on_a_gpu(make):
    wanted = randomized_smoothing(trained(make), small(), samples=50)
    found = randomized_smoothing(trained(make).cuda(), small().cuda(), samples=50)
    assert (found.votes - wanted.votes).abs().sum() <= 2


def test_a_checkpoint_of_a_defence_that_differs_only_under_noise_is_refused(tmp_path):
    class Pruning(Plain):
        most = 320

        def forward(self, x, edge_index):
            return super().forward(x, edge_index[:, : self.most])

    model, options = Pruning(), {"p_add": 0.1, "samples": 3, "checkpoint": tmp_path / "votes"}
    randomized_smoothing(model, small(), **options)
    model.most = 10**6
    with pytest.raises(ValueError, match="another run"):
        randomized_smoothing(model, small(), **options)


def test_a_checkpoint_of_release_0_1_resumes_only_if_its_votes_come_again(tmp_path, monkeypatch):
    path, before = tmp_path / "votes", (STORED / "checkpoint-1.npz").read_bytes()
    path.write_bytes(before)
    data, model, other = Data(**stored("graph")), released("gcn-jaccard"), released("gcn-jaccard")
    other.graph.step.threshold = 0.0
    with pytest.raises(ValueError, match="another run"):
        randomized_smoothing(other, data, **NOISE, samples=50, checkpoint=path)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="too little to tell"):
        patch.setattr("robustgnn.certify._checkpoint._RECOUNTED", 29)
        randomized_smoothing(model, data, **NOISE, samples=50, checkpoint=path)
    assert path.read_bytes() == before
    resumed = randomized_smoothing(model, data, **NOISE, samples=50, checkpoint=path)
    assert torch.equal(resumed.votes, randomized_smoothing(model, data, **NOISE, samples=50).votes)


def test_a_deleted_edge_does_not_come_back_with_its_weight(tmp_path):
    class Heavy(torch.nn.Module):
        """Class 1 unless the graph has an edge of the usual weight at 0-1, and no heavy one."""

        def forward(self, x, edge_index, edge_weight):
            at = (edge_index.sum(0) == 1) & (edge_weight == 1)
            return x[:, 0] * (1 - 2 * at.any().float())

    data = Data(torch.full((4, 1), 5.0), edges("0-1, 1-2, 2-3"))
    data.edge_weight = 1 + (data.edge_index.sum(0) == 1).float()
    cert = randomized_smoothing(Heavy(), data, 0.6, 0.3, samples=2000)
    # Once 0-1 is deleted, the noise adds it with the usual weight in 60% of the samples.
    assert (cert.prediction == 1).all() and (cert.max_del == 0).all() and (cert.max_add > 0).all()
    cert.save(tmp_path / "c")
    again = Certificate.load(tmp_path / "c")
    assert torch.equal(again.radii, cert.radii) and "{'edge_weight': 1.0}" in repr(again)


def test_attributes_that_the_model_ignores_change_no_certificate():
    data = attributed()
    del data.edge_type
    plain, found = (randomized_smoothing(trained(), d, samples=300) for d in (small(), data))
    assert torch.equal(found.radii, plain.radii) and not found.new_edge


def test_ratios_over_other_nodes():
    data = small()
    cert = randomized_smoothing(trained(), data, samples=300, batch_size=10**9)
    wanted = ((cert.prediction == data.y) & (cert.max_del >= 1))[data.val_mask].sum() / 16
    for mask in ("val_mask", data.val_mask, data.val_mask.nonzero()[:, 0]):
        assert cert.certified_ratio(0, 1, mask=mask) == wanted > 0
