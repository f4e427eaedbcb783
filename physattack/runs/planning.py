"""All that is settled before a run touches its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from physattack.errors import InputError
from physattack.runs.audit import audit_of
from physattack.runs.keys import stage_keys
from physattack.runs.record import Audit
from physattack.stages.registry import stages, with_needs
from physattack.study.study import Study


@dataclass(frozen=True)
class RunPlan:
    """`stages` are to be run. `inputs` and `keys` cover the others too, so that those are kept."""

    study: Study
    stages: list[str]
    inputs: Mapping[str, object]
    keys: Mapping[str, str]
    audit: Audit


def stage_inputs(study: Study, wanted: Sequence[str] | None = None) -> dict[str, object]:
    """Raises now what a `wanted` stage would raise after minutes of work. Others may go without."""
    inputs = {}
    for name, stage in stages().items():
        try:
            inputs[name] = stage.inputs(study)
        except InputError:
            if wanted is None or name in wanted:
                raise
    return inputs


def plan_run(study: Study, names: Sequence[str] = ()) -> RunPlan:
    wanted = with_needs(names)
    inputs = stage_inputs(study, wanted)
    return RunPlan(study, wanted, inputs, stage_keys(inputs), audit_of(study))
