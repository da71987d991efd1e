"""How near `check --pilot` comes to the tokens of recorded samples, for docs/planning.md.

    python -m benchmarks.pilot FILE...

A pilot votes on each question's first 4 samples. The job takes up to 64, with and without
`stopping.rule=auto`, and its real tokens come from a vote on the file. A file needs at least 8
samples per question. Exits with 1 unless the projection without stopping is within 10% on nine
files in ten.
"""

import argparse
import logging
import sys
import tempfile
from pathlib import Path
from statistics import median

from manyvote.analysis.planning.matching import find_pilots
from manyvote.cli.running.check_job import measure, project_job
from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.jobs.runs.preparing.prepare import prepare_run
from manyvote.jobs.runs.preparing.recorded import import_recorded, recorded_job
from manyvote.jobs.runs.preparing.resolve import ResolvedJob, resolve_job
from manyvote.jobs.spec.loading import apply_overrides
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.storage.folder import Folder

PILOT, CAP, FEWEST = 4, 64, 8
WITHIN, SHARE_OF_FILES = 0.1, 0.9
RULES = ("none", "auto")


def resolved(file: str, *overrides: str) -> ResolvedJob:
    return resolve_job(apply_overrides(recorded_job(file), overrides))


def voted(job: ResolvedJob, out: Path) -> RunFolder:
    folder = Folder(out)
    import_recorded(run := RunFolder(folder, prepare_run(folder, job)))
    aggregate(run)
    return RunFolder(folder)


def errors_of(file: str, scratch: Path) -> dict[str, tuple[float, bool]]:
    """Return, by rule, the projection's relative error and whether its range holds the truth."""
    small = resolved(file, f"sampling.n={PILOT}")
    if small.questions.most_samples < FEWEST:
        return {}
    pilots, errors = find_pilots(voted(small, scratch / "pilot").location), {}
    for rule in RULES:
        job = resolved(file, f"sampling.n={CAP}", f"stopping.rule={rule}")
        projection = project_job(job, measure(job)[1], "", pilots)
        assert projection and projection.generated_tokens_range
        real = voted(job, scratch / rule).summary["tokens"]["used"]
        low, high = projection.generated_tokens_range
        errors[rule] = projection.generated_tokens / real - 1, low <= real <= high
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", metavar="FILE")
    logging.getLogger("manyvote").setLevel(logging.ERROR)
    measured = []
    for file in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as scratch:
            errors = errors_of(file, Path(scratch))
        shown = "  ".join(f"{rule} {error:+6.1%}" for rule, (error, _) in errors.items())
        print(f"{Path(file).name:52} {shown or f'fewer than {FEWEST} samples'}", flush=True)
        measured += [errors] if errors else []
    if not measured:
        parser.error(f"no file has {FEWEST} samples per question")
    near = {rule: sum(abs(each[rule][0]) <= WITHIN for each in measured) for rule in RULES}
    for rule in RULES:
        sizes = [abs(each[rule][0]) for each in measured]
        print(
            f"stopping.rule={rule}: within {WITHIN:.0%} on {near[rule]} of {len(measured)} files, "
            f"median {median(sizes):.1%}, worst {max(sizes):.1%}. "
            f"The 95% range holds on {sum(each[rule][1] for each in measured)}."
        )
    return int(near["none"] < SHARE_OF_FILES * len(measured))


if __name__ == "__main__":
    sys.exit(main())
