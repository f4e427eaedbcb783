"""One self-contained HTML file per run."""

from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined

from physattack.files import write_atomically
from physattack.report import figures, words
from physattack.runs.results import Run
from physattack.stages.shelf import CONTROLS


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("physattack.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (words.percent, words.spaced, words.rate_name, words.budget_text)
    environment.filters |= {function.__name__: function for function in filters}
    return environment


def write_report(run: Run) -> Path:
    def saved_picture(name: str) -> str:
        return figures.data_address((run.path / name).read_bytes())

    def stickers() -> dict[str, str]:
        return {n: figures.picture(run.sticker(n).on_face()) for n in ("sticker", *CONTROLS)}

    values: dict[str, Any] = run.summary | {
        "run": run,
        "words": words,
        "figures": figures,
        "saved_picture": saved_picture,
        "stickers": stickers,
    }
    with matplotlib.rc_context(figures.STYLE):
        page = _environment().get_template("report.html").render(values)
    write_atomically(run.report, page)
    return run.report
