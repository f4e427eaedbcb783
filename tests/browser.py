"""Pages in Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@contextmanager
def on_a_phone(file, **options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 720}, offline=True, **options)
        page.goto(file.as_uri())
        yield page


def off_the_first_screen(run):
    """Those of the result, the grade of evidence and the first action that need scrolling."""
    with on_a_phone(run.report) as page:
        grade = run.findings["validate"].grade
        parts = {
            "gate": page.locator(".cover .verdict", has_text=run.gate.status),
            "headline": page.locator("h1"),
            "result": page.locator(".cover p", has_text="Result."),
            "grade": page.locator(".cover p", has_text=f"Evidence. It is {grade}"),
            "action": page.locator(".cover p", has_text="Fix first."),
        }
        boxes = {name: part.bounding_box(timeout=2000) for name, part in parts.items()}
    return [name for name, box in boxes.items() if box["y"] + box["height"] > 720]
