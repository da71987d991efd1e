"""From `manyvote.run` to its first token: the second call of a session beside the first.

    python -m benchmarks.session [--model NAME]

Each call draws one token on vLLM, for another question and at another temperature, and is timed to
the moment that its sample is in the run folder. Imports and the model's download are in neither.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from manyvote import run, session
from manyvote.jobs.model.files import fetch_weights

TARGET = 0.1


def first_token(model: Path, out: Path, question: str, temperature: float) -> float:
    job = {
        "model": model,
        "sampling": {"n": 1, "max_tokens": 1, "temperature": temperature},
        "engine": {"name": "vllm"},
        "workers": {"count": 1},
    }
    started = time.time()
    run(job, out, data=[question])
    return next(out.glob("samples/*")).stat().st_mtime - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = fetch_weights(parser.parse_args().model, None, "model")
    with tempfile.TemporaryDirectory() as scratch, session():
        first = first_token(model, Path(scratch, "first"), "1 + 1?", 0)
        second = first_token(model, Path(scratch, "second"), "What is 2 + 3?", 0.7)
    print(f"first call {first:.1f} s; second call {second:.2f} s")
    print(f"{second / first:.3f}x (target: under {TARGET}x)")
    sys.exit(second / first >= TARGET)


if __name__ == "__main__":
    main()
