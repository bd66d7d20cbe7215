"""The status page, in Chromium."""

import random
from datetime import date, timedelta

import pytest

from bisectbot.sweep.journal import Journal
from bisectbot.sweep.page import render_page
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from tests.world.browser import CHROMIUM, open_tab

MARKUP = '</pre></script><img src=x onerror="document.title=1"><script>document.title=2</script>'


def build(night):
    day = date(2025, 1, 1) + timedelta(night)
    return BuildId("lib", f"1.0.dev{day:%Y%m%d}", day.isoformat())


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the path")
def test_a_cell_leads_to_its_failure_and_a_change_to_its_bisection(tmp_path):
    state = SweepState(tmp_path)
    repros = [SweepRepro(f"calm_{number}.py", {}) for number in range(60)] + [
        SweepRepro(f'"{MARKUP}.py', {}, issue="owner/repo#7")
    ]
    odd = repros[-1].name
    for night, (outcome, detail) in enumerate(
        [("pass", ""), ("broken", "no import"), ("fail", f"E 1 {MARKUP}"), ("fail", f"E 2 {MARKUP}")]
    ):
        state.add_night(SweepRun(odd, "", build(night), outcome, "2025-02-01", detail, f"output {MARKUP}"))
    for repro in repros[:-1]:
        state.add_night(SweepRun(repro.name, "", build(3), "pass", "2025-02-01"))
    found = {"suspects": (build(2).version,), "text": f"bisected {MARKUP}"}
    state.add_change(SweepChange(odd, "", "", "regression", build(0), build(2), "0", "found", "2025-02-01", **found))
    (page := tmp_path / "index.html").write_text(render_page(state, repros, [MARKUP]))

    with open_tab() as tab:
        tab.open(page)
        assert tab.value(
            "[...document.querySelectorAll('[data-failures]')].slice(0, 2).map(one => one.textContent)"
        ) == ["+bxx", "...+"]
        tab.click("td b:nth-child(3)")
        shown = tab.value("panel.innerText")
        assert all(text in shown for text in ("lib 1.0.dev20250103", f"E 1 {MARKUP}", f"output {MARKUP}"))
        tab.press("ArrowLeft")
        assert "no import" in tab.value("panel.innerText")
        tab.press("ArrowRight")
        tab.click("#shown a")
        assert tab.value("document.querySelector('details[open] pre').textContent") == f"bisected {MARKUP}"
        # The last row was out of view, and is drawn once the filter brings it in.
        assert not tab.value("document.querySelector('tbody tr:last-child b')")
        tab.value("scrollTo(0, 0); filter.value = 'calm_59'; filter.dispatchEvent(new Event('input'))")
        tab.settle()
        assert tab.value("document.querySelectorAll('tbody tr:not([hidden]) b').length") == 4
        assert tab.value("[document.title, document.images.length, document.scripts.length]") == ["Sweep status", 0, 1]
        assert [one["request"]["url"] for one in tab.heard("Network.requestWillBeSent")] == [page.as_uri()]
        assert tab.heard("Runtime.exceptionThrown") + tab.heard("Log.entryAdded") == []


def test_the_page_stays_small_when_no_two_failures_are_alike(tmp_path):
    dice, repros = random.Random(0), [SweepRepro(f"{number}.py", {}) for number in range(100)]
    records = []
    for night in map(build, range(60)):
        for repro in repros:
            detail = "".join(dice.choices("<&ab ", k=300))
            place = {"package": "lib", "version": night.version, "day": night.day}
            records.append(
                {
                    "kind": "night",
                    "repro": repro.name,
                    "build": place,
                    "outcome": "fail",
                    "date": night.day,
                    "detail": detail,
                    "output": detail * 5,
                }
            )
    Journal(tmp_path, "nights").add(*records)
    page = render_page(SweepState(tmp_path), repros, [])
    assert len(page.encode()) < 2_500_000
    assert page.count("x" * 60) == 100
