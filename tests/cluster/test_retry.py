"""The module that RayJobs and Slurm scripts run."""

import json
import subprocess
import sys

from tests.deployed import write_recorded


def test_it_runs_a_command_and_does_not_repeat_a_refusal(tmp_path):
    retry = [sys.executable, "-m", "manyvote.cluster.retry"]
    vote = ["vote", write_recorded(tmp_path / "a.jsonl", wrong={3}), "--out", tmp_path / "run"]
    assert json.loads(subprocess.check_output([*retry, *vote, "--json"]))["accuracy"] == 0.95
    assert subprocess.run([*retry, "run", "no-such-job"], capture_output=True).returncode == 2
