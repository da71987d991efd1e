import pytest

from manyvote.jobs.errors import InputError
from manyvote.jobs.masking import secrets_in, without_secrets
from manyvote.jobs.spec.changes import masked
from manyvote.jobs.spec.loading import load_job


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("http://h/v1?code=SECRET&api-version=2024-06", "http://h/v1?code=***&api-version=2024-06"),
        ("http://h/v1?anything=SECRET", "http://h/v1?anything=***"),
        ("http://h/v1?SECRET", "http://h/v1?***"),
        ("http://h/v1?SECRET==", "http://h/v1?***"),
        ("http://h/v1?region=x;k=SECRET", "http://h/v1?region=***"),
        ("s3://b/a?endpoint_override=me:SECRET@h", "s3://b/a?endpoint_override=***"),
        ("http://me:SE@CRET@h:80/v1", "http://h:80/v1"),
        ("http://me@work.org:SECRET@h/v1", "http://h/v1"),
        ("http://me:SE?CR#ET@h/v1", "http://h/v1"),
        ("No reply from http://me:SECRET@h?k=SECRET today", "No reply from http://h?k=*** today"),
    ],
)
def test_a_login_and_every_query_value_but_the_harmless_are_masked(text, masked):
    assert without_secrets(text) == masked == without_secrets(masked)


@pytest.mark.parametrize(
    "text",
    [
        "s3://b/a?region=us-east-1&scheme=http&endpoint_override=127.0.0.1%3A9000",
        "gs://b/a?retry_limit_seconds=3",
        "file:///data/part-?.jsonl",
        "Is it 3? Write to a@b.",
    ],
)
def test_what_holds_no_secret_stays(text):
    assert without_secrets(text) == text


def test_a_job_is_masked_where_it_reaches_a_service_and_its_prompts_stay():
    def job(secret, login):
        args = {"base_url": f"{login}h/v1", "extra_body": {"accessToken": secret, "max_tokens": 3}}
        return {
            "engine.args.headers.X-Team": secret,
            "prompt": {
                "user": "See http://h/?q={question}",
                "examples": {"source": f"s3://{login}b"},
            },
            "scores": {"has_key": {"judge": {"engine": {"args": args}}}},
        }

    assert masked(job("SECRET", "me:SECRET@")) == job("***", "")


def test_a_uris_secrets_are_listed_as_a_server_may_quote_them():
    assert {*secrets_in("http://me:a%2Fb@h/v1?api-version=1&code=K")} == {"me", "a%2Fb", "a/b", "K"}


def test_a_refused_setting_is_not_quoted_with_its_key():
    with pytest.raises(InputError, match="engine") as refusal:
        load_job({"data": {"source": "q"}, "engine": [{"args": {"api_key": "SECRET"}}]})
    assert "SECRET" not in str(refusal.value)
