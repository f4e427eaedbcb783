"""The page for a certification."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from physattack.report.figures import CLEAN, band, finished, new_axes
from physattack.report.page import render
from physattack.runs.results import REPORT


def write_certificates(result: Mapping[str, Any], folder: Path) -> Path:
    def curve_chart() -> str:
        axes, curve = new_axes("L2 radius", "certified accuracy"), result["curve"]
        band(axes, [p["radius"] for p in curve], [p["certified"] for p in curve], CLEAN, "")
        return finished(axes)

    def radii_chart() -> str:
        axes, radii = new_axes("L2 radius", "share of images"), result["radii"]
        edges = np.linspace(0, 1.001 * result["largest_radius"], 13).tolist()
        axes.hist(
            radii, edges, weights=np.full(len(radii), 1 / len(radii)), color=CLEAN, rwidth=0.9
        )
        return finished(axes)

    charts = {"curve_chart": curve_chart, "radii_chart": radii_chart}
    return render("certificates.html", folder / REPORT, **result, **charts)
