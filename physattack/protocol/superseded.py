"""Shipped models as earlier releases had them, so that runs made with those still verify."""

from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file

from physattack.protocol.card import CardFile, load_card
from physattack.readers.reader import Reader

_FINAL_BIAS = "23.bias"
_BIASES = {
    ("reference-hardened", "27a206b5ea573b7f"): {
        1: -1.953284740447998, 5: -5.205130577087402, 14: -1.2599961757659912,
    },
}  # fmt: skip
"""Per name and identity, the entries of the last layer's bias that differ from today's."""


def load_as_recorded(model: str, identity: str | None) -> Reader:
    """The protocol's model; for a shipped one that has changed since, the one of that identity."""
    if (biases := _BIASES.get((model, identity or ""))) is None:
        return load_card(model)
    shipped = CardFile.read(model)
    weights = load_file(shipped.file)
    for label, bias in biases.items():
        weights[_FINAL_BIAS][label] = bias
    with TemporaryDirectory() as folder:
        save_file(weights, file := Path(folder) / shipped.file.name)
        (card := file.with_suffix(".yaml")).write_text(shipped.derived(file=file.name), "utf-8")
        return load_card(card)
