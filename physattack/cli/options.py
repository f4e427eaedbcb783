"""Options that several commands share."""

from typing import Annotated

from typer import Option

Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the protocol. Repeatable."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
MODEL_HELP = "'reference', or the path of a model card."
