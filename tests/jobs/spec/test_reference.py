"""The manual's list of job keys."""

from docs.job_file import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python docs/job_file.py"


def test_every_key_is_explained():
    entries = [line for line in page().splitlines() if line.startswith("- **`")]
    assert len(entries) > 100
    assert [line for line in entries if not line.endswith(".")] == []
