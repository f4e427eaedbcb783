"""The pages for a sweep: a map of harm by sign and target, or a ranking of every sign."""

from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from physattack.evidence.rates import whole_percent
from physattack.protocol.schema import Protocol
from physattack.report.figures import finished, picture
from physattack.report.page import render
from physattack.report.words import spaced
from physattack.runs.batches.survey_rows import Status
from physattack.runs.batches.sweep import Row
from physattack.runs.storage.results import SavedRun

_PICTURE_PX = 192


def _map(cells: pd.DataFrame) -> str:
    """Chart the highest harm and success for each sign and target, in the order of `cells`."""
    signs, targets = (list(dict.fromkeys(cells[axis])) for axis in ("sign", "target"))
    worst = cells.groupby(["sign", "target"])[["harm", "success"]].max().astype(float)
    harm, success = (worst[n].unstack().reindex(signs, columns=targets).to_numpy() for n in worst)
    axes = Figure(
        (2.6 + 0.8 * len(targets), 1.4 + 0.6 * len(signs)), layout="constrained"
    ).subplots()
    shades = matplotlib.colormaps["YlOrRd"].with_extremes(bad="#eceef1")
    axes.imshow(harm, cmap=shades, vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(~np.isnan(success)):
        share = harm[row, column]
        style: dict[str, Any] = {"ha": "center", "color": "white" if share > 0.6 else "black"}
        axes.text(column, row, "–" if np.isnan(share) else whole_percent(share), size=12, **style)
        axes.text(column, row + 0.3, whole_percent(success[row, column]), size=8, **style)
    axes.set_xticks(range(len(targets)), map(spaced, targets), rotation=30, ha="right")
    axes.set_yticks(range(len(signs)), map(spaced, signs))
    axes.set(xlabel="read as", ylabel="sign")
    return finished(axes)


def sweep_page(table: pd.DataFrame, protocol: Protocol, folder: Path) -> str:
    """Render the page for a sweep's table. `folder` holds the runs, with their stickers."""

    def stickered(row: Row) -> str:
        image = Image.fromarray(SavedRun(folder / row["run"]).sticker(row["sticker"]).on_face())
        image.thumbnail((_PICTURE_PX, _PICTURE_PX), Image.Resampling.BOX)
        return picture(np.array(image))

    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    failed = [row for row in rows if row["failure"]]
    if "status" in table:  # only the ranking of every sign has this column
        return render(
            "survey.html",
            protocol=protocol,
            rows=rows,
            tested=[row for row in rows if row["run"]],
            lacking=[row for row in rows if row["lacks"]],
            failed=failed,
            stickered=stickered,
            Status=Status,
        )
    done = table[table["failure"].isna()]
    return render(
        "risks.html",
        protocol=protocol,
        rows=[row for row in rows if not row["failure"]],
        failed=failed,
        maps={model: partial(_map, cells) for model, cells in done.groupby("model", sort=False)},
    )
