"""Write the reference on the Commands page from the parser of the command line."""

import re
from argparse import Action, ArgumentParser
from collections.abc import Iterable
from dataclasses import fields

from probebook_app.cli.parser import parsers
from probebook_app.options import DataOptions, ExtractionOptions, flag

_DATA_FLAGS = [flag(option.name) for option in fields(DataOptions)]
_MODEL_FLAGS = [flag(one.name) for one in fields(ExtractionOptions)[len(_DATA_FLAGS) :]]
# Several commands take these options, so they are described once, under these headings.
_SHARED = {"Data options": _DATA_FLAGS, "Model options": _MODEL_FLAGS}


def reference() -> str:
    """Return, as Markdown, a section for each command, and then the options that they share."""
    _, commands = parsers()
    of_extract = {_name(action): action for action in _arguments(commands["extract"])}
    shared = {title: [of_extract[name] for name in names] for title, names in _SHARED.items()}
    sections = [_command(name, command, shared) for name, command in commands.items()]
    sections += [f"## {title}\n\n{_definitions(actions)}" for title, actions in shared.items()]
    return "\n\n".join(sections)


def flags() -> dict[str, str]:
    """Return the anchor of the first section that describes each flag."""
    shared = {name: _anchor(title) for title, names in _SHARED.items() for name in names}
    anchors: dict[str, str] = {}
    for command_name, command in parsers()[1].items():
        for action in _arguments(command):
            for name in action.option_strings:
                anchors.setdefault(name, shared.get(_name(action), command_name))
    return anchors


def _command(name: str, command: ArgumentParser, shared: dict[str, list[Action]]) -> str:
    """Describe a command and its own arguments, and name the shared options that it takes."""
    own = _arguments(command)
    needed = [_usage(action) for action in own if action.required or not action.option_strings]
    usage = " ".join([command.prog, *needed])
    pointers = []
    for title, actions in shared.items():
        described = {(_name(action), action.help) for action in actions}
        taken = [action for action in own if (_name(action), action.help) in described]
        own = [action for action in own if action not in taken]
        link = f"[{title.lower()}](#{_anchor(title)})"
        if len(taken) == len(actions):
            pointers.append(f"all the {link}")
        elif taken:
            names = ", ".join(f"`{name}`" for action in taken for name in action.option_strings)
            pointers.append(f"these {link}: {names}")
    also = f"It also takes {'; and '.join(pointers)}." if pointers else ""
    blocks = [f"## {name}", str(command.description), f"```text\n{usage}\n```", _definitions(own)]
    return "\n\n".join([*blocks, also])


def _definitions(actions: Iterable[Action]) -> str:
    """Return a definition list of arguments."""
    items = [f"`{_usage(action)}`\n: {_help(action)}" for action in actions]
    return "{.flags}\n" + "\n\n".join(items)


def _help(action: Action) -> str:
    """Return an argument's help as Markdown, with each flag and placeholder in it as code."""
    return re.sub(r"--[a-z-]+|\{\w+\}|\\n", r"`\g<0>`", str(action.help))


def _usage(action: Action) -> str:
    """Write an argument as it is typed, such as "--layers N …"."""
    value = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    by_count: dict[int | str | None, str] = {0: "", "+": f"{value} …", "*": f"[{value} …]"}
    return f"{', '.join(action.option_strings)} {by_count.get(action.nargs, value)}".strip()


def _arguments(command: ArgumentParser) -> list[Action]:
    # argparse has no public list of a parser's arguments.
    return [action for action in command._actions if action.dest != "help"]


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def _name(action: Action) -> str:
    return action.option_strings[0] if action.option_strings else action.dest
