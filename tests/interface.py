"""The public interface as plain values: names, parameters, members and command-line flags."""

import dataclasses
import inspect
from enum import Enum

from typer.main import get_command

import physattack
from physattack.cli.main import app

REQUIRED = "required"


def _default(value):
    if value in (inspect.Parameter.empty, dataclasses.MISSING):
        return REQUIRED
    return "a function" if callable(value) else repr(value)


def parameters(function):
    """By name: its place, or None if it takes a keyword only; and its default."""
    return {
        p.name: [None if p.kind is p.KEYWORD_ONLY else place, _default(p.default)]
        for place, p in enumerate(inspect.signature(function).parameters.values())
        if p.kind is not p.VAR_KEYWORD
    }


def members(kind):
    if issubclass(kind, Enum):
        return {member.name: member.value for member in kind}
    found = {}
    if dataclasses.is_dataclass(kind):
        found = dict.fromkeys((field.name for field in dataclasses.fields(kind)), "attribute")
    ours = [own for own in reversed(kind.__mro__) if own.__module__.startswith("physattack")]
    for name, value in (member for own in ours for member in vars(own).items()):
        if not name.startswith("_"):
            is_method = inspect.isfunction(value) or isinstance(value, classmethod)
            found[name] = parameters(getattr(kind, name)) if is_method else "attribute"
    return found


def python_interface():
    exports = {name: getattr(physattack, name) for name in physattack.__all__}
    return {
        name: members(value) if inspect.isclass(value) else parameters(value)
        for name, value in exports.items()
        if callable(value)
    }


def _flags(command):
    """An argument goes by its place. Of each: does it take a value, repeat, have a default?"""
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    return {
        f"argument {arguments.index(p)}" if p in arguments else flag: [
            not getattr(p, "is_flag", False),
            p.multiple or p.nargs == -1,
            REQUIRED if p.required else str(p.default),
        ]
        for p in command.params
        for flag in (*p.opts, *p.secondary_opts)
    }


def command_line(command=None, name="physattack"):
    command = command or get_command(app)
    found = {name: _flags(command)}
    for word, inner in getattr(command, "commands", {}).items():
        found |= command_line(inner, f"{name} {word}")
    return found
