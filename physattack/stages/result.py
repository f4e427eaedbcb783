"""What a stage gives back: a finding, and typed facts of its own."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from physattack.errors import InputError
from physattack.evidence.findings import Finding


class Facts(BaseModel):
    """Saved as `Finding.facts`. Whatever decides on them reads them back through `of`.

    A field that is named for a Python keyword loses its last underscore in the file.
    """

    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: name.removesuffix("_"), populate_by_name=True
    )

    @classmethod
    def of(cls, finding: Finding) -> Self:
        try:
            return cls.model_validate(finding.facts)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(
                f"a saved stage is damaged at facts.{where}: {first['msg']}."
            ) from None


StageFacts = TypeVar("StageFacts", bound=Facts, covariant=True)


@dataclass(frozen=True)
class StageResult(Generic[StageFacts]):
    finding: Finding
    facts: StageFacts

    def as_finding(self) -> Finding:
        """The form that is saved, and that users see."""
        facts = self.facts.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return replace(self.finding, facts=facts)


@dataclass(frozen=True)
class NotTested:
    """In place of a stage's inputs, where the protocol leaves that stage out."""

    reason: str
