"""Names that are markup in one format or another stay names in all."""

import csv
import io
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

import manyvote
from manyvote.analysis.report import write_table_page
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.report.page import write_waiting_page
from manyvote.jobs.store.storage.folder import Folder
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
    assert {child.type for children in inline for child in children} == {
        "text",
        "strong_open",
        "strong_close",
    }
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts[:5] == ["Model", "Metric", BENCHMARK, "y", "Average"]
    assert texts[5:8] == [MODELS[0], "vote accuracy", "75.0 [30.1, 95.4]"]
    assert texts[10:15] == [
        MODELS[1],
        "vote accuracy",
        "75.0 [30.1, 95.4]",
        "missing",
        "incomplete",
    ]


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
    links = page.locator("td a").evaluate_all("links => links.map(a => a.href.split('?')[0])")
    assert set(links) == {report.as_uri() for report in sweep.glob("*/report.html")}


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Six checkpoints and their base on four benchmarks, with cells in every state."""
    folder = tmp_path_factory.mktemp("training")
    write_recorded(folder / "x.jsonl", wrong={0}, count=4)
    models = [f"/ckpt/checkpoint-{step}" for step in (1000, 0, 100, 200, 400, 800)]
    axes = {"model": [*models, "org/base"], "benchmark": ["one", "two", "three", "four"]}
    file, out = write_sweep(folder, axes, data={"source": "x.jsonl"}), Folder(folder / "out #2")
    names = {(c.job.model, c.job.benchmark): c.name for c in load_grid(str(file)).cells()}
    begun = [name for (_, benchmark), name in names.items() if benchmark == "one"]
    missing = {*names.values()} - {*begun, names["org/base", "four"]} | {names[models[4], "one"]}
    write_waiting_page(out)
    run_by_hand(file, out.location, missing, unfinished={names[models[3], "one"]})
    failed = {"cell": names[models[4], "one"], "state": "failed", "error": "Out of memory."}
    out.write_json("sweep.json", {"cells": [failed]})
    write_table_page(out)
    return Path(out.location)


def test_the_chart_has_a_true_step_axis_and_leaves_out_cells_without_a_score(training, visit):
    page = visit(training / "report.html")
    assert page.locator(".steps h3").all_inner_texts() == ["one", "one"]
    chart = page.locator(".steps").last
    places = chart.locator(".dot").evaluate_all("dots => dots.map(d => d.getAttribute('cx'))")
    assert places == ["0.0%", "10.0%", "80.0%", "100.0%"]
    assert chart.locator(".legend li").all_inner_texts() == ["checkpoint-*", "org/base"]
    assert chart.locator("g.level title").text_content() == "org/base: 75.0%"
    first = page.locator("tbody").last.locator("td[data-label=one]")
    assert [text.split()[0].partition("(")[0] for text in first.all_inner_texts()] == [
        *("75.0", "75.0", "unfinished", "failed", "75.0", "75.0", "75.0")
    ]
    assert "(a) Out of memory." in page.inner_text("#notes")


def test_no_number_is_cut_at_any_width_with_or_without_scripts(training, visit):
    whole = """() => [...document.querySelectorAll('td')].every(cell =>
        cell.getBoundingClientRect().right <= innerWidth && cell.scrollWidth <= cell.clientWidth)"""
    page = visit(training / "report.html")
    for width, is_stacked in ((1280, False), (390, True), (320, True), (900, False)):
        page.set_viewport_size({"width": width, "height": 700})
        expect(page.locator(".stacked")).to_have_count(int(is_stacked))
        assert page.evaluate(whole)
    phone = {"width": 390, "height": 700}
    assert visit(training / "report.html", viewport=phone, java_script_enabled=False).evaluate(
        whole
    )


def test_a_report_links_back_to_the_table_that_lists_it_and_nowhere_else(training, visit, tmp_path):
    shared = tmp_path / "50% #1?.html"
    assert command("table", training, "--html", shared).returncode == 0
    page = visit(shared, viewport={"width": 390, "height": 700})
    page.locator("td a").first.click()
    page.click("#back")
    assert Path(unquote(urlsplit(page.url).path)) == shared

    report = min(training.glob("*/report.html"))
    page.goto(report.as_uri())
    page.click("#back")
    expect(page.locator("h1")).to_have_text("7 models on 4 benchmarks")

    copy = Path(shutil.copy(report, tmp_path / "report.html")).as_uri()
    for query in ("", "?table=https://example.invalid/", "?table=javascript:1", "?table=//["):
        page.goto(copy + query)
        expect(page.locator("#back")).to_be_hidden()
