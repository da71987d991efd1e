"""Runs official_checks.py in a process that imports the official vLLM wheel, not the CPU build."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

OFFICIAL = Path(sys.prefix, "vllm-official")


@pytest.mark.vllm
def test_the_official_wheel_keeps_its_contract_with_us():
    assert OFFICIAL.is_dir(), "the official wheel is not installed: run `make test`"
    checks = Path(__file__).with_name("official_checks.py")
    environment = {"PYTHONPATH": str(OFFICIAL), "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", checks],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-6000:]
