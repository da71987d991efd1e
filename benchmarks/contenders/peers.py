"""The peers' own environment. It sees this one's packages, so that all run the same vLLM."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.cpu_vllm import record_as_vllm

PACKAGES = ["lm-eval==0.4.13", "jsonref"]


def peers_python() -> str:
    folder = Path(sys.prefix, "peers")
    python, done = str(folder / "bin" / "python"), folder / "installed"
    if done.exists() and done.read_text() == str(PACKAGES):
        return python
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    (site / "main.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    record_as_vllm(site)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    done.write_text(str(PACKAGES))
    return python
