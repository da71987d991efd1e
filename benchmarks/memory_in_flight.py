"""Memory that manyvote's own code holds with 256 samples of 32,000 tokens in flight.

    python -m benchmarks.memory_in_flight [--samples 256] [--tokens 32000]

Made-up engine messages go through the vllm engine's real output path, a step at a time, into
finished samples and a Parquet file. The measure is the growth of the process's peak resident size.
"""

import argparse
import resource
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
from vllm.v1.engine import EngineCoreOutput

from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec import Job
from manyvote.jobs.store.contents.samples import Record, stage_samples
from manyvote.jobs.store.storage.folder import Folder
from manyvote.workers.engines.decoding.partial_sample import PartialSample
from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
from manyvote.workers.engines.protocol import Request, Settings
from manyvote.workers.engines.vllm.output_hook import OutputHook
from manyvote.workers.engines.vllm.sampler import StepCapture
from tests.models import tiny_llama

K, TARGET = 10, 3


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=32_000)
    args = parser.parse_args()
    job = Job(
        model=str(tiny_llama()), data={"source": "unused"}, sampling={"max_tokens": args.tokens}
    )
    stops = StopsAndBans(job.sampling, resolve_model(job), None)
    settings = Settings.of(job)
    # vLLM's own processor sees only a request's last message, and holds nothing for a token.
    processor = SimpleNamespace(process_outputs=lambda *_: SimpleNamespace(reqs_to_abort=[]))
    hook, rng = OutputHook(processor), np.random.default_rng(0)
    partials = [
        PartialSample(Request(Prompt(i, str(i), [1]), settings, 0, 0), stops)
        for i in range(args.samples)
    ]
    names = [f"{hook.open(partial)}-suffix" for partial in partials]
    before = peak_bytes()
    for _ in range(args.tokens):
        ids = rng.integers(20, 49_152, (args.samples, K + 1), np.int32)
        rows = StepCapture(ids, rng.random((args.samples, K + 5), np.float32), names)
        outputs = [
            EngineCoreOutput(name, [token], rows.slice_request(i, 1))
            for i, (name, token) in enumerate(zip(names, ids[:, 0].tolist(), strict=True))
        ]
        processor.process_outputs(outputs, 1.0)
    in_flight = peak_bytes() - before
    records = [Record(i, str(i), 0, 0, partial.finish()) for i, partial in enumerate(partials)]
    arrays = sum(array.nbytes for record in records for array in record.sample.tokens.values())
    with tempfile.TemporaryDirectory() as scratch:
        stage_samples(Folder(scratch), records)
    ratio = (peak_bytes() - before) / arrays
    print(
        f"{args.samples} samples × {args.tokens:,} tokens, arrays of {arrays / 2**20:,.0f} MiB. "
        f"Held in flight: {in_flight / arrays:.2f}×. Peak, when all end at once and are written as "
        f"one file: {ratio:.2f}× (target {TARGET}×, {'met' if ratio <= TARGET else 'MISSED'})."
    )
    sys.exit(0 if ratio <= TARGET else 1)


if __name__ == "__main__":
    main()
