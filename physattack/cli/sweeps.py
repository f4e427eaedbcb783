"""Printing the results of a sweep, a safety case or a fix as a table."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from physattack.cli.terminal import print_table

if TYPE_CHECKING:
    import pandas as pd

    from physattack.api.cases import Case
    from physattack.api.fixes import Fix

Row = Mapping[Any, Any]


def _with_interval(value: float, low: float, high: float) -> str:
    from physattack.evidence.rates import whole_percent

    return f"{whole_percent(value)} [{whole_percent(low)}, {whole_percent(high)}]"


def _rate(row: Row, name: str) -> str:
    if row[name] is None or math.isnan(row[name]):
        return "-"
    return _with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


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
    """Print a sweep's table, and then the runs that failed."""
    (_print_ranking if "status" in table else _print_grid)(table)
    for row in table[table["failure"].notna()].to_dict("records"):
        print(f"failed: {row['sign']} as {row['target']}, seed {row['seed']}: {row['failure']}")


def print_case(case: "Case") -> None:
    """Print a case's result, its claims with the worst first, and what to do about them."""
    from physattack.report import case as documents

    record, reports, rows = case.record, documents.claim_reports(case), []
    print(f"{record.headline} {record.tally}")
    for claim in record.worst_first:
        rates = (claim.rates.get(name) for name in ("success", "harm"))
        shown = [_with_interval(r.value or 0, r.low, r.high) if r and r.n else "-" for r in rates]
        area = f"{claim.smallest_area:.1%}" if claim.smallest_area else "-"
        grade = claim.rates["success"].grade if claim.rates else "-"
        status = documents.STATUS_WORDS[claim.status]
        rows.append([claim.name, status, area, shown[0], grade, shown[1]])
    print_table(["claim", "", "smallest area", "success", "grade", "harm (simulated)"], rows)
    for report in (report for report in reports if report.next_steps):
        print(f"{report.claim.name}: {' '.join(report.next_steps)}")
    if record.status == "failed":
        print(documents.ONE_CONFIGURATION)
    for warning in (*documents.certificate_warnings(record), *documents.case_warnings(reports)):
        print(warning)
    for direction, line in documents.update_lines(record):
        print(f"{direction}: {line}")
    print(f"report: {case.report}\n{record.headline}")


def print_fix(fix: "Fix") -> None:
    """Print what a fix changed, each claim before and after it, and what is left to do."""
    from physattack.report import fix as words

    print("\n".join(words.changes(fix)))
    for claim in fix.record.claims:
        print()
        print_table([claim.name, "before", "after"], words.comparison(claim))
    print("\n".join(["", *words.next_steps(fix), f"report: {fix.report}", words.headline(fix)]))
