"""Can a printable sticker make a traffic-sign classifier do harm? A graded chain of evidence.

The names in `__all__` are the public interface. They load on first use, so that `--help` and
`import physattack` do not wait for PyTorch.
"""

from importlib import import_module
from typing import Any

from physattack.version import __version__

_HOMES = {
    "apply_sticker": "api",
    "demo": "api",
    "load_model": "api",
    "open_run": "api",
    "predict": "api",
    "rebuild_report": "api",
    "retest": "api",
    "run": "api",
    "wrap_model": "api",
    "Classifier": "models.classifier",
    "Finding": "evidence.findings",
    "Grade": "evidence.rates",
    "InputError": "errors",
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
