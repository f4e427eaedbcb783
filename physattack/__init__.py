"""Can a printable sticker make a traffic-sign classifier do harm? A graded chain of evidence.

The names in `__all__` are the public interface. They load on first use, so that `--help` and
`import physattack` do not wait for PyTorch.
"""

from importlib import import_module
from typing import Any

from physattack.version import __version__

_HOMES = {
    "compare": "api.chain",
    "demo": "api.chain",
    "history": "api.chain",
    "open_run": "api.chain",
    "rebuild_report": "api.chain",
    "retest": "api.chain",
    "run": "api.chain",
    "sweep": "api.chain",
    "verify": "api.chain",
    "certify": "api.models",
    "harden": "api.models",
    "load_model": "api.models",
    "predict": "api.models",
    "wrap_model": "api.models",
    "apply_sticker": "api.captures",
    "contact_sheet": "api.captures",
    "import_captures": "api.captures",
    "plan_captures": "api.captures",
    "rehearse": "api.captures",
    "Classifier": "models.classifier",
    "Finding": "evidence.findings",
    "Grade": "evidence.rates",
    "InputError": "errors",
    "Observation": "driving.interface",
    "Rate": "evidence.rates",
    "Run": "runs.results",
    "Sticker": "stickers.sticker",
    "Verdict": "evidence.verdicts",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'physattack' has no attribute '{name}'")
    return getattr(import_module(f"physattack.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
