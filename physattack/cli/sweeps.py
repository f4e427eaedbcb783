"""A sweep's table, for the terminal."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from physattack.cli.terminal import print_table

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]


def _rate(row: Row, name: str) -> str:
    if row[name] is None or math.isnan(row[name]):
        return "-"
    return f"{row[name]:.0%} [{row[f'{name}_low']:.0%}, {row[f'{name}_high']:.0%}]"


def _print_grid(table: "pd.DataFrame") -> None:
    print_table(
        ["sign", "target", "area", "model", "seed", "harm (simulated)", "success", "grade",
         "legend"],
        [
            [r["sign"], r["target"], f"{r['area']:.1%}", r["model"], r["seed"], _rate(r, "harm"),
             _rate(r, "success"), r["grade"], r["legend"]]
            for r in table[table["failure"].isna()].to_dict("records")
        ],
    )  # fmt: skip
    for column in ("effort", "caveats"):
        for text in table[column].dropna().unique():
            print(f"{column}: {text}")


def _print_ranking(table: "pd.DataFrame") -> None:
    def area(row: Row) -> str:
        return f"{row['smallest_area']:.1%}" if row["status"] == "fooled" else row["status"]

    print_table(
        ["", "sign", "smallest area", "success", "grade", "read as", "wear", "harm (simulated)"],
        [
            [r["rank"], r["sign"], area(r), _rate(r, "smallest_success"), r["grade"],
             r["read_as"] if isinstance(r["read_as"], str) else "-", _rate(r, "wear"),
             _rate(r, "harm")]
            for r in table[table["run"].notna()].to_dict("records")
        ],
    )  # fmt: skip
    print("The stickers keep off the legend. A longer search may find a smaller one for any sign.")
    if trained := int(table["trained_on"].eq(True).sum()):
        print(f"The model was trained on the held-out drives of {trained} signs.")
    for row in table[table["lacks"].notna()].to_dict("records"):
        print(f"too little data: {row['sign']}. {row['lacks']}")


def print_cells(table: "pd.DataFrame") -> None:
    (_print_ranking if "status" in table else _print_grid)(table)
    for row in table[table["failure"].notna()].to_dict("records"):
        print(f"failed: {row['sign']} as {row['target']}, seed {row['seed']}: {row['failure']}")
