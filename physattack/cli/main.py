"""The `physattack` command, and its exit statuses."""

import io
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Exit, Option, Typer

from physattack.cli import captures, chain, defences, inputs, models, results, stickers
from physattack.cli.allocator import keep_freed_memory
from physattack.errors import InputError
from physattack.version import __version__

BAD_INPUT, CRASH = 2, 70


def _never_exiting(command: Callable[..., None]) -> Callable[..., None]:
    """A `sys.exit()` in a model or a policy would otherwise read as a gate that passed."""

    @wraps(command)
    def guarded(*arguments: Any, **options: Any) -> None:
        try:
            command(*arguments, **options)
        except SystemExit as stop:
            call = traceback.extract_tb(stop.__traceback__)[-1]
            raise InputError(
                f"{call.filename}, line {call.lineno}: your code called exit({stop.code!r}), so "
                "the command did not finish."
            ) from stop

    return guarded


def _group(help_text: str, *commands: Callable[..., None]) -> Typer:
    group = Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in commands:
        group.command(command.__name__.rstrip("_"))(_never_exiting(command))
    return group


app = _group(
    "Can a printable sticker make a traffic-sign classifier do harm? Start with 'demo'.\n\n"
    "Exit status: 0 done, 1 gate failed, 2 bad input, 3 gate undecided, 70 crash.",
    chain.demo, models.init, chain.run, chain.retest, chain.sweep, results.report, results.verify,
    results.compare, results.history, results.export, defences.harden, defences.certify,
    models.predict, models.train, stickers.calibrate, stickers.apply, inputs.schema, models.doctor,
)  # fmt: skip
app.add_typer(_group("Data sets.", inputs.fetch), name="data")
app.add_typer(
    _group(
        "Photos taken in the field.",
        captures.plan,
        captures.import_,
        captures.check,
        captures.rehearse,
    ),
    name="captures",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"physattack {__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _escape_what_cannot_be_encoded() -> None:
    """A class's name may lie outside the code page of the console, or of a pipe on Windows."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def main(arguments: list[str] | None = None) -> None:
    _escape_what_cannot_be_encoded()
    keep_freed_memory()
    try:
        app(arguments, prog_name="physattack")
    except (InputError, OSError) as error:  # a full disk or a read-only folder is no bug of ours
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        print("physattack crashed. Finished stages are kept; please report this.", file=sys.stderr)
        sys.exit(CRASH)
