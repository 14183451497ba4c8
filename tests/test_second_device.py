"""No tensor is left on the CPU, and none is float64, on a stand-in for another device."""

import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

from tests.device_jobs import JOBS


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="needs torch 2.10",
)
def test_every_job_runs_on_a_second_device():
    command = [sys.executable, "-m", "tests.second_device"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"passed {name}" for name in JOBS], (
        done.stdout + done.stderr
    )
