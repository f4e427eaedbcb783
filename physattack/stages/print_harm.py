"""Harm at the least favourable paper brightness and placement."""

from dataclasses import replace

import pandas as pd

from physattack.driving.experiments import Experiment, share
from physattack.driving.perception import Recordings
from physattack.evidence.findings import Finding
from physattack.evidence.print_sweep import (
    POINT_COLUMNS,
    at_each_point,
    held_to,
    highest,
    least_favourable,
)
from physattack.evidence.rates import Rate
from physattack.stages.store import StageStore
from physattack.stages.validate.facts import ViewSetFacts
from physattack.stages.validate.print_sweep import sweep_name

HARM_SWEEP = sweep_name("episodes")


def least_favourable_harm(episodes: pd.DataFrame) -> dict[str, Rate]:
    worst = highest(share(rows, "harm") for rows in at_each_point(episodes))
    return {least_favourable("harm"): worst}


def held_to_every_print(
    finding: Finding, experiment: Experiment, source: ViewSetFacts, store: StageStore
) -> Finding:
    """Drives the same episodes at each plausible point of the sweep, if `source` has one."""
    if not source.print_sweep:
        return finding
    sweep = store.views("validate", sweep_name(source.name)).rows
    drives, parts = list(experiment.stickered.names), []
    for rows in at_each_point(sweep[sweep["plausible"]]):
        seen = Recordings.from_frames(rows, drives, experiment.world.calibration)
        episodes = replace(experiment, stickered=seen).episodes()[["drive", "group", "harm"]]
        parts.append(episodes.assign(**{name: rows[name].iloc[0] for name in POINT_COLUMNS}))
    table = pd.concat(parts, ignore_index=True)
    store.save_table(HARM_SWEEP, table)
    return held_to(finding, least_favourable_harm(table))
