import numpy as np

from manyvote.jobs.sample import Sample
from manyvote.jobs.store.contents.checkpoints import (
    NewTokens,
    read_chains,
    read_checkpoint,
    write_checkpoint,
)
from manyvote.jobs.store.storage.folder import Folder


def write(folder, after, token_ids, identity=7):
    tokens = {"token_ids": np.array(token_ids, np.int32)}
    tokens["top_logits"] = np.float32([[token, -token] for token in token_ids])
    length = len(token_ids) + (after.stop if after else 0)
    so_far = Sample("", "max_tokens", length, decode_seconds=length, tokens=tokens)
    return write_checkpoint(folder, [NewTokens((3, 1), identity, after, so_far)])[3, 1]


def test_two_workers_that_went_on_from_one_place_are_never_mixed(anywhere):
    folder = Folder(anywhere)
    start = write(folder, None, [1, 2])
    write(folder, start, [10, 11])
    write(folder, write(folder, start, [20, 21]), [22])
    sample, last = read_checkpoint(folder, read_chains(folder)[3, 1], 7)
    assert sample.tokens["token_ids"].tolist() == [1, 2, 20, 21, 22]
    assert sample.tokens["top_logits"][:, 1].tolist() == [-1, -2, -20, -21, -22]
    assert sample.generated_tokens == sample.decode_seconds == last.stop == 5


def test_another_samples_checkpoint_and_stray_files_are_passed_over(anywhere):
    folder = Folder(anywhere)
    write(folder, None, [1, 2], identity=8)
    for number, content in enumerate([b"", b"abc", b"\xff" * 100, b"[1]" + (3).to_bytes(8)]):
        folder.write_bytes(f"checkpoints/stray-{number}", content)
    assert read_checkpoint(folder, read_chains(folder)[3, 1], 7) is None
