"""Two local processes under torchrun."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from robustgnn import audit
from robustgnn.certify import Certificate, randomized_smoothing
from robustgnn.cli import main
from robustgnn.evaluation import Report, build_model
from tests.victims import small

pytestmark = pytest.mark.full_surrogate

ROOT = Path(__file__).parent.parent
JOB = """
import os, signal, sys, torch.distributed as dist
from robustgnn.certify import _smoothing, _votes
from robustgnn.evaluation import _measure
from tests.test_distributed import audited, certified

dist.init_process_group("gloo")
rank, (kind, limit), calls = dist.get_rank(), sys.argv[1:], []

def watch(owner, name, label):
    original = getattr(owner, name)
    def watched(*args):
        calls.append(label)
        if rank == 1 and label == kind and calls.count(label) > int(limit):
            os.kill(os.getpid(), signal.SIGKILL)
        result = original(*args)
        with open(f"{label}-{rank}.log", "a") as log:
            print(len(args[-1]) if label == "votes" else 1, file=log)
        return result
    setattr(owner, name, watched)

watch(_measure.Tests, "run", "cells")
watch(_votes.Voter, "_votes", "votes")
_smoothing.CHECKPOINT_SECONDS = 0
audited(cache="cache", distributed=True).to_json(f"report-{rank}.json")
certified(checkpoint="votes.npz", distributed=True).save(f"certificate-{rank}.npz")
"""


def audited(**options):
    tests = ["evasion", "poisoning"]
    return audit(["gcn"], small(), seeds=2, tests=tests, fit_options={"epochs": 5}, **options)


def certified(**options):
    model = build_model("gcn", small(), 0)
    return randomized_smoothing(model, small(), 0.01, 0.4, 500, batch_size=50, **options)


def torchrun(*args, cwd):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += ["--local-addr=127.0.0.1", *map(str, args)]
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    env = {**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:The sample count")
def test_ranks_share_the_work_and_resume_after_one_is_killed(tmp_path, one_thread):
    def work(label):
        logs = sorted(tmp_path.glob(f"{label}-*.log"))
        return [sum(map(int, log.read_text().split())) for log in logs]

    (tmp_path / "job.py").write_text(JOB)
    assert torchrun("job.py", "cells", 2, cwd=tmp_path).returncode != 0
    finished, before = len(list(tmp_path.glob("cache/cell-*"))), sum(work("cells"))
    assert 2 <= finished < 12
    assert torchrun("job.py", "votes", 9, cwd=tmp_path).returncode != 0
    assert sum(work("cells")) == before + 12 - finished and work("cells")[1] == 6
    before = sum(work("votes"))
    done = torchrun("job.py", "nothing", 0, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert sum(work("votes")) - before < 550 and min(work("votes")) > 250
    report, cert = audited(), certified()
    for rank in (0, 1):
        assert Report.load(tmp_path / f"report-{rank}.json") == report
        assert torch.equal(Certificate.load(tmp_path / f"certificate-{rank}.npz").votes, cert.votes)


def test_the_command_prints_once(tmp_path, capsys, one_thread):
    line = "certify --epochs 5 --samples 200".split()  # noqa: SIM905
    done = torchrun("-m", "robustgnn", *line, cwd=tmp_path)
    assert main(line) == done.returncode == 0 and done.stdout.count(capsys.readouterr().out) == 1


def test_it_needs_a_process_group():
    with pytest.raises(ValueError, match="torchrun"):
        certified(distributed=True)


@pytest.mark.skipif(not (WITH_TORCH_SPARSE or WITH_PYG_LIB), reason="needs torch-sparse")
def test_the_example_trains_one_model_on_sampled_neighbourhoods(tmp_path):
    done = torchrun(ROOT / "examples" / "train_distributed.py", "--nodes", 5000, cwd=tmp_path)
    first, second = map(float, re.findall(r"accuracy ([\d.]+)", done.stdout))
    assert first == second > 0.75
