"""Options that several commands share."""

from typing import Annotated

from typer import Option

from physattack.errors import InputError

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the protocol. Repeatable."),
]
EffortLevel = Annotated[
    str | None,
    Option(
        "--effort",
        help="quick, default or thorough. A quick run can fail a model, but not pass it.",
    ),
]
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Check the inputs, print each stage's minutes and memory, and stop."),
]
Verbose = Annotated[bool, Option("--verbose", help="Print each stage's rates and notes.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
MODEL_HELP = "'reference', 'reference-guarded', 'reference-hardened', or a model card's path."
DATA_HELP = "GTSRB, class folders, or a CSV or Parquet list; a folder or a zip."
MANY = "Repeatable, or with commas."


def words(values: list[str] | None) -> tuple[str, ...]:
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def number(text: str, option: str) -> float:
    from physattack.protocol.fields import parse_number

    try:
        return float(parse_number(text))
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None


def numbers(values: list[str] | None, option: str) -> tuple[float, ...]:
    return tuple(number(word, option) for word in words(values))


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    if bad := [value for value in values or () if "=" not in value]:
        raise InputError(f"{option} {bad[0]}: expected NAME=VALUE.")
    return {
        name.strip(): rest.strip() for name, _, rest in (v.partition("=") for v in values or ())
    }
