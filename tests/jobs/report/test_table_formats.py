"""Names that are markup in one format or another stay names in all."""

import csv
import io
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

import manyvote
from tests.deployed import command, write_recorded
from tests.sweeps import run_by_hand, write_sweep

MODELS = [
    r'[x] a_b & 50% #1 $x$ {y} ~^ \input{z} <img src=x onerror=alert(1)> a|b *c* _d_ `e` "f" --g',
    "=1+1 모델 é ð",
]
BENCHMARK = "@b_1 & <i>|%"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    write_recorded(folder / "x.jsonl", wrong={0}, count=4)
    write_recorded(folder / "y.jsonl", count=4)
    cases = [{"data.source": "x.jsonl", "benchmark": BENCHMARK}, {"data.source": "y.jsonl"}]
    file = write_sweep(folder, {"model": MODELS, "cases": cases})
    return run_by_hand(file, folder / "out #1", missing={"1-1-모델-é-ð_y"})


@pytest.fixture(scope="module")
def table(sweep):
    return manyvote.table(sweep, "vote,pass@9")


def test_markdown_parses_back_to_the_same_text(table):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(table.format("markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts[:5] == ["Model", "Metric", BENCHMARK, "y", "Average"]
    assert texts[5:8] == [MODELS[0], "vote", "75.0 [30.1, 95.4]"]
    assert texts[10:15] == [MODELS[1], "vote", "75.0 [30.1, 95.4]", "missing", "incomplete"]


def test_csv_has_numbers_and_no_formula(table):
    first, second, withheld, _ = csv.DictReader(io.StringIO(table.format("csv")))
    assert (first["model"], first[f"'{BENCHMARK}"], first["average"]) == (
        MODELS[0],
        "0.75",
        "0.875",
    )
    assert float(first["average low"]) < 0.875 < float(first["average high"])
    assert (second["model"], second["y"], second["y low"]) == (f"'{MODELS[1]}", "missing", "")
    assert "only 3 samples" in withheld["notes"]


def test_latex_compiles_with_no_package(table, tmp_path):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not on PATH")
    body = f"\\begin{{table}}{table.format('latex')}\\end{{table}}\n"
    body += table.format("latex", intervals=False)
    document = f"\\documentclass{{article}}\\showoutput\\begin{{document}}{body}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    # The log lists each character that was set, after its font.
    log = (tmp_path / "paper.log").read_text(errors="replace")
    typeset = "".join(
        line.split()[1] for line in log.splitlines() if ".\\OT1/" in line and " " in line.strip()
    )
    for text in ("&50%#1", "input", "U+BAA8", "75.0", "87.5", "missing", "incomplete"):
        assert text in typeset
    assert "Missing character" not in log


def test_the_page_shows_names_as_text_fits_a_phone_and_links_to_the_reports(sweep, visit):
    file = sweep.parent / "pages/table.html"
    assert command("table", sweep, "--html", file).returncode == 0
    page = visit(file, viewport={"width": 360, "height": 700})
    assert page.locator("th[scope=row]").all_text_contents() == MODELS * 2
    assert page.locator("main img, main i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("td .tag").all_text_contents() == ["missing", "incomplete"] * 2
    links = page.locator("td a").evaluate_all("links => links.map(link => link.href)")
    assert set(links) == {report.as_uri() for report in sweep.glob("*/report.html")}
