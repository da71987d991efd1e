import pytest

from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.masking import without_secrets
from manyvote.jobs.spec import Job
from manyvote.jobs.store.manifest import Manifest, read_manifest, write_manifest
from manyvote.jobs.store.storage.folder import Folder


@pytest.mark.parametrize(
    ("uri", "masked"),
    [
        ("s3://KEY:SECRET@bucket/a?region=x", "s3://bucket/a?region=x"),
        ("s3://KEY:SE/CRET@bucket/a", "s3://bucket/a"),
        ("https://SECRET@host/a", "https://host/a"),
        ("s3://b/a?access_key=SECRET&scheme=http", "s3://b/a?access_key=***&scheme=http"),
        ("https://h/q.csv?v=1&X-Amz-Signature=SECRET", "https://h/q.csv?v=***&X-Amz-Signature=***"),
        ("https://h/q.csv?sig=SECRET", "https://h/q.csv?sig=***"),
    ],
)
def test_a_secret_in_any_uri_is_masked(tmp_path, uri, masked):
    job = Job(model="m", data={"source": uri, "join": uri}, prompt={"examples": {"source": uri}})
    extras = {"continued_from": uri, "warnings": [f"{uri} is odd."]}
    manifest = Manifest(
        created="",
        job=job,
        kind="number",
        answers=AnswerFormat("number"),
        questions=1,
        part_rows=1,
        **extras,
    )
    write_manifest(Folder(tmp_path), manifest)
    assert "CRET" not in (tmp_path / "run.json").read_text()
    stored = read_manifest(Folder(tmp_path))
    assert stored.continued_from == stored.job.prompt.examples.source == masked


@pytest.mark.parametrize(
    "uri", ["hf://datasets/a/b@main/c.csv", "http://host:8000/v1/a@b?api-version=1"]
)
def test_a_uri_without_one_is_left_as_it_is(uri):
    assert without_secrets(uri) == uri
