"""A sample's seed depends on what it is, never on where or when it is drawn."""

import hashlib
import json


def sample_seed(job_seed: int | None, question_id: str, index: int) -> int | None:
    """A 63-bit hash. It is released: a resumed run depends on it."""
    if job_seed is None:
        return None
    identity = [job_seed, question_id, index]
    digest = hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
