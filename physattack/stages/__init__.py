"""One folder for each link of the chain. These are the names that a stage of your own needs."""

from physattack.evidence.rates import rate_of
from physattack.protocol.schema import StageSettings
from physattack.stages.definition import ReportSection, Stage
from physattack.stages.result import NotTested

__all__ = ["NotTested", "ReportSection", "Stage", "StageSettings", "rate_of"]
