"""The whole protocol: its own keys, a block for each stage, and a gate that can judge any stage."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, create_model, model_validator

from physattack.protocol.fields import Word
from physattack.protocol.schema import Gate, Protocol, StageSettings
from physattack.stages.definition import Stage
from physattack.stages.registry import stages


class _UnknownSettings(StageSettings):
    model_config = ConfigDict(extra="allow")


def _gate_schema(rates: Mapping[str, tuple[str, ...]], comparable: Sequence[str]) -> type[Gate]:
    """`rates` are those that a gate can judge, by stage."""

    def suits_the_stage(gate: Gate) -> Gate:
        if gate.approved and gate.stage not in comparable:
            raise ValueError(f"gate.approved needs a gate.stage of {', '.join(comparable)}")
        if gate.rate and gate.rate not in rates[gate.stage]:
            raise ValueError(f"gate.rate must be {' or '.join(rates[gate.stage])} for {gate.stage}")
        return gate

    def narrowed(key: str, kind: Any) -> Any:
        usual = Gate.model_fields[key]
        return Annotated[kind, Word], Field(usual.default, description=usual.description)

    every = tuple(dict.fromkeys(rate for own in rates.values() for rate in own))
    return create_model(
        "Gate",
        __base__=Gate,
        __config__=ConfigDict(use_attribute_docstrings=False),
        __validators__={"suits_the_stage": model_validator(mode="after")(suits_the_stage)},  # type: ignore[dict-item,arg-type]
        stage=narrowed("stage", Literal[tuple(rates)]),
        rate=narrowed("rate", Literal[every] | None),
    )


@cache
def _schema(installed: tuple[Stage[Any], ...], missing: tuple[str, ...]) -> type[Protocol]:
    rates = {stage.name: stage.gate_rates for stage in installed if stage.gate_rates}
    rates |= dict.fromkeys(missing, ("success", "error", "harm"))
    gate = _gate_schema(rates, [stage.name for stage in installed if stage.comparable])
    kinds = {"gate": gate} | {stage.key: stage.settings for stage in installed if stage.settings}
    kinds |= dict.fromkeys(missing, _UnknownSettings)
    blocks: dict[str, Any] = {key: (kind, kind()) for key, kind in kinds.items()}
    config = ConfigDict(use_attribute_docstrings=False)
    schema = create_model("Protocol", __base__=Protocol, __config__=config, **blocks)
    # A cluster's workers cannot import a class that is made here, so they make their own.
    schema.__reduce__ = lambda self: (protocol_from, (self.model_dump(),))  # type: ignore[method-assign,attr-defined]
    return schema


def protocol_schema(stored: Iterable[str] = ()) -> type[Protocol]:
    """For the installed stages, and for any others among those of a `stored` run."""
    return _schema(tuple(stages().values()), tuple(n for n in stored if n not in stages()))


def protocol_from(values: Mapping[str, Any]) -> Protocol:
    """From values that are known to be valid, with their paths as they are."""
    return protocol_schema().model_validate(values)
