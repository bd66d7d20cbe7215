"""The status page, in Chromium."""

import random
import re
from datetime import date, timedelta

import pytest

from bisectbot.sweep.page import render_page
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import Journal, SweepState
from tests.world.browser import CHROMIUM, open_tab

pytestmark = pytest.mark.slow

MARKUP = '</pre></script><img src=x onerror="document.title=1"><script>document.title=2</script>'
NEWEST_CELL_IS_ON_TOP = """{
    const cell = document.querySelector("td b:last-child"), box = cell.getBoundingClientRect();
    document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === cell
}"""


def build(number):
    day = date(2025, 1, 1) + timedelta(number)
    return BuildId("lib", f"1.0.dev{day:%Y%m%d}", day.isoformat())


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the path")
def test_a_cell_leads_to_its_failure_and_a_change_to_its_bisection(tmp_path):
    state = SweepState(tmp_path)
    passing = [SweepRepro(f"passing_{number}.py", {}) for number in range(60)]
    name = f'"{MARKUP}.py'
    repros = [*passing, SweepRepro(name, {}, issue="owner/repo#7")]
    history = [("pass", ""), ("broken", "no import"), ("fail", f"E 1 {MARKUP}"), ("fail", f"E 2 {MARKUP}")]
    for number, (outcome, detail) in enumerate(history):
        state.add_run(SweepRun(name, "", build(number), outcome, "2025-02-01", detail, f"output {MARKUP}"))
    for repro in passing:
        state.add_run(SweepRun(repro.name, "", build(3), "pass", "2025-02-01"))
    found = {"suspects": (build(2).version,), "text": f"bisected {MARKUP}"}
    state.add_change(SweepChange(name, "", "", "regression", build(0), build(2), "0", "found", "2025-02-01", **found))
    (page := tmp_path / "index.html").write_text(render_page(state, repros, [MARKUP]))

    with open_tab() as tab:
        tab.open(page)
        assert tab.evaluate(
            "[...document.querySelectorAll('[data-failures]')].slice(0, 2).map(row => row.textContent)"
        ) == ["+bxx", "...+"]
        tab.click("td b:nth-child(3)")
        panel = tab.evaluate("panel.innerText")
        assert all(text in panel for text in ("lib 1.0.dev20250103", f"E 1 {MARKUP}", f"output {MARKUP}"))
        tab.press("ArrowLeft")
        assert "no import" in tab.evaluate("panel.innerText")
        tab.press("ArrowRight")
        tab.click("#panel-content a")
        assert tab.evaluate("document.querySelector('details[open] pre').textContent") == f"bisected {MARKUP}"
        # The last row was out of view, and is drawn once the filter brings it in.
        assert not tab.evaluate("document.querySelector('tbody tr:last-child b')")
        tab.evaluate("scrollTo(0, 0); filter.value = 'passing_59'; filter.dispatchEvent(new Event('input'))")
        tab.wait_for_paint()
        assert tab.evaluate("document.querySelectorAll('tbody tr:not([hidden]) b').length") == 4
        assert tab.evaluate("[document.title, document.images.length, document.scripts.length]") == [
            "Sweep status",
            0,
            1,
        ]
        assert [event["request"]["url"] for event in tab.events_named("Network.requestWillBeSent")] == [page.as_uri()]
        assert tab.events_named("Runtime.exceptionThrown") + tab.events_named("Log.entryAdded") == []


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the path")
def test_on_a_phone_the_page_shows_open_regressions_gaps_new_errors_and_the_newest_night(tmp_path):
    state = SweepState(tmp_path)
    known, regressed = "a_known_failure.py", "tests/dynamo/conversion/test_a_repro_with_a_long_name.py"
    for number in (*range(40), 42):
        state.add_run(
            SweepRun(known, "", build(number), "fail", "2025-03-01", "KeyError" if number < 39 else "OSError")
        )
        state.add_run(SweepRun(regressed, "", build(number), "fail" if number else "pass", "2025-03-01"))
    state.add_change(SweepChange(regressed, "", "", "regression", build(0), build(1), "0", "range", "2025-01-02"))
    repros = [SweepRepro(name, {}, issue="owner/repo#12345") for name in (known, regressed)]
    (page := tmp_path / "index.html").write_text(render_page(state, repros, []))

    with open_tab() as tab:
        tab.open(page, width=420)
        assert regressed in tab.evaluate("document.querySelector('#open').textContent")
        rows = tab.evaluate("[...document.querySelectorAll('[data-failures]')].map(row => row.textContent.slice(-5))")
        assert rows == ["xx..x", "x#..x"]
        assert tab.evaluate(NEWEST_CELL_IS_ON_TOP)


def test_the_page_stays_small_when_no_two_failures_are_alike(tmp_path):
    rng, repros = random.Random(0), [SweepRepro(f"{number}.py", {}) for number in range(100)]
    records = []
    for nightly in map(build, range(60)):
        for repro in repros:
            detail = "".join(rng.choices("<&ab ", k=300))
            stored_build = {"package": "lib", "version": nightly.version, "day": nightly.day}
            records.append(
                {
                    "kind": "night",
                    "repro": repro.name,
                    "build": stored_build,
                    "outcome": "fail",
                    "date": nightly.day,
                    "detail": detail,
                    "output": detail * 5,
                }
            )
    Journal(tmp_path, "nights").add(*records)
    page = render_page(SweepState(tmp_path), repros, [])
    assert len(page.encode()) < 2_500_000
    assert len(re.findall("[x#]{60}", page)) == 100
