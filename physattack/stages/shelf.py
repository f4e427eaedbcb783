"""Where a stage puts its files, and finds those of earlier stages."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from physattack.data.images import to_pixels
from physattack.errors import InputError, first_line
from physattack.evidence.findings import Finding
from physattack.stages.areas import SMALLER
from physattack.stickers.sticker import Sticker

RESULT = "result.json"
CONTROLS = ("plain", "random")


def with_controls(path: Path) -> dict[str, Sticker]:
    prefix = "" if path.stem == "sticker" else f"{path.stem}-"
    paths = {"sticker": path} | {name: path.with_name(f"{prefix}{name}.png") for name in CONTROLS}
    return {name: Sticker.load(file) for name, file in paths.items()}


@dataclass(frozen=True)
class Shelf:
    """`run` holds finished stages; `out` is this stage's own folder, published when it ends."""

    run: Path
    out: Path

    def finding(self, stage: str) -> Finding:
        path = self.run / stage / RESULT
        try:
            return Finding.from_json(json.loads(path.read_text(encoding="utf-8"))["finding"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: no finished {stage} stage ({first_line(error)}).") from error

    def table(self, stage: str, name: str) -> pd.DataFrame:
        return pd.read_parquet(self.run / stage / f"{name}.parquet")

    def stickers(self, name: str = "sticker") -> dict[str, Sticker]:
        """A sticker and its controls, from their files: what was saved is what is scored."""
        return with_controls(self.run / "patch" / f"{name}.png")

    def smaller_stickers(self) -> dict[str, Sticker]:
        paths = sorted((self.run / "patch").glob(f"{SMALLER}-*.png"))
        return {path.stem: Sticker.load(path) for path in paths}

    def save_table(self, name: str, table: pd.DataFrame | Sequence[Mapping[str, object]]) -> None:
        pd.DataFrame(table).to_parquet(self.out / f"{name}.parquet", index=False)

    def save_sheet(self, name: str, rows: Mapping[str, Tensor]) -> list[str]:
        """One picture, with a row of images (N, 3, H, W) per entry. Returns the rows' names."""
        tiles = np.stack([to_pixels(images) for images in rows.values()])
        tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
        Image.fromarray(np.vstack([np.hstack(list(row)) for row in tiles])).save(
            self.out / f"{name}.png"
        )
        return list(rows)
