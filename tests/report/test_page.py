import shutil

import pytest
from playwright.sync_api import sync_playwright

from physattack.report import ci
from physattack.runs.results import SavedRun


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_loads_with_no_error_or_request_and_fits_a_phone(finished_run):
    troubles, address = [], finished_run.report.as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on(
            "request",
            lambda r: r.url == address or r.url.startswith("data:") or troubles.append(r.url),
        )
        for width in (1100, 375):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(address)
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert troubles == []


def test_a_name_stays_text_in_markdown_and_xml(finished_run):
    name = "<img src=x> [a](b) @all |\n# \x01"
    audit = finished_run.summary["audit"] | {
        "model": {"name": name, "sha256": None, "identity": None}
    }
    run = SavedRun.unsaved(finished_run.path, finished_run.summary | {"audit": audit})
    line = next(line for line in ci.markdown(run).splitlines() if line.startswith("Model"))
    assert "Threat" in line
    assert not set(line) & set("<[@|")
    assert b"\x01" not in ci.junit(run)
