"""Can a printable sticker make a traffic-sign classifier do harm? A graded chain of evidence.

The names in `__all__` are the public interface. They load on first use, so that `--help` and
`import physattack` do not wait for PyTorch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from physattack.version import __version__

# ONNX Runtime would report each model's name and hash. It reads this once, as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for news

__all__ = [
    "Classifier",
    "Defence",
    "Finding",
    "Grade",
    "InputError",
    "Observation",
    "Rate",
    "Reader",
    "Run",
    "Sticker",
    "Verdict",
    "Views",
    "__version__",
    "apply_sticker",
    "certify",
    "compare",
    "contact_sheet",
    "demo",
    "detect",
    "estimate_retest",
    "estimate_run",
    "estimate_sweep",
    "harden",
    "history",
    "import_captures",
    "load_model",
    "open_run",
    "plan_captures",
    "predict",
    "rebuild_report",
    "rehearse",
    "retest",
    "run",
    "sweep",
    "verify",
    "wrap_detector",
    "wrap_model",
]
_HOMES = {
    "compare": "api.chain",
    "demo": "api.chain",
    "history": "api.chain",
    "rebuild_report": "api.chain",
    "retest": "api.chain",
    "run": "api.chain",
    "sweep": "api.chain",
    "verify": "api.chain",
    "open_run": "api.requests",
    "estimate_retest": "api.estimates",
    "estimate_run": "api.estimates",
    "estimate_sweep": "api.estimates",
    "certify": "api.models",
    "harden": "api.models",
    "load_model": "api.models",
    "predict": "api.models",
    "wrap_model": "api.models",
    "wrap_detector": "api.models",
    "detect": "api.models",
    "apply_sticker": "api.captures",
    "contact_sheet": "api.captures",
    "import_captures": "api.captures",
    "plan_captures": "api.captures",
    "rehearse": "api.captures",
    "Classifier": "readers.classifier",
    "Defence": "readers.defence",
    "Reader": "readers.reader",
    "Views": "readers.views",
    "Finding": "evidence.findings",
    "Grade": "evidence.rates",
    "InputError": "errors",
    "Observation": "driving.interface",
    "Rate": "evidence.rates",
    "Run": "api.results",
    "Sticker": "stickers.sticker",
    "Verdict": "evidence.verdicts",
}

if TYPE_CHECKING:
    from physattack.api.captures import (
        apply_sticker,
        contact_sheet,
        import_captures,
        plan_captures,
        rehearse,
    )
    from physattack.api.chain import (
        compare,
        demo,
        history,
        rebuild_report,
        retest,
        run,
        sweep,
        verify,
    )
    from physattack.api.estimates import estimate_retest, estimate_run, estimate_sweep
    from physattack.api.models import (
        certify,
        detect,
        harden,
        load_model,
        predict,
        wrap_detector,
        wrap_model,
    )
    from physattack.api.requests import open_run
    from physattack.api.results import Run
    from physattack.driving.interface import Observation
    from physattack.errors import InputError
    from physattack.evidence.findings import Finding
    from physattack.evidence.rates import Grade, Rate
    from physattack.evidence.verdicts import Verdict
    from physattack.readers.classifier import Classifier
    from physattack.readers.defence import Defence
    from physattack.readers.reader import Reader
    from physattack.readers.views import Views
    from physattack.stickers.sticker import Sticker
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'physattack' has no attribute '{name}'")
        return getattr(import_module(f"physattack.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
