"""Self-contained HTML files."""

from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from physattack.evidence.rates import whole_percent
from physattack.files import write_atomically
from physattack.report import approach, ci, driving, figures, safeguard_chart, words
from physattack.report.cover import cover_of
from physattack.report.untested import untested
from physattack.runs.results import JUNIT, MARKDOWN, SavedRun
from physattack.stickers.sticker import Sticker


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("physattack.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        words.percent,
        whole_percent,
        words.spaced,
        words.rate_name,
        words.points,
        words.budget_text,
    )
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals |= {
        "words": words,
        "figures": figures,
        "template_of": cache(environment.from_string),
    }
    return environment


def render(template: str, path: Path, **values: Any) -> Path:
    with matplotlib.rc_context(figures.STYLE):
        page = _environment().get_template(template).render(values)
    write_atomically(path, page)
    return path


def _run_values(run: SavedRun) -> dict[str, Any]:
    def saved_picture(name: str) -> str:
        return figures.data_address((run.path / name).read_bytes())

    def on_face(name: str) -> str:
        return figures.picture(Sticker.load(run.path / f"{name}.png").on_face())

    return run.summary | {
        "run": run,
        "cover": cover_of(run),
        "detector": run.audit.of_a_detector,
        "saved_picture": saved_picture,
        "on_face": on_face,
    }


def write_report(run: SavedRun) -> Path:
    """The page, and beside it the summaries for a pull request and a CI server."""
    write_atomically(run.path / MARKDOWN, ci.markdown(run))
    write_atomically(run.path / JUNIT, ci.junit(run))
    modules = {"charts": driving, "approach": approach, "safeguard_chart": safeguard_chart}
    return render("report.html", run.report, **_run_values(run), **modules, untested=untested(run))


def notebook_summary(run: SavedRun) -> str:
    """The report's first screen, as HTML whose styles reach nothing outside it."""
    return _environment().get_template("notebook.html").render(_run_values(run))
