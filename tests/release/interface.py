"""Describe the public interface of whichever dask_twelm is imported, as plain data."""

import inspect

from dask_twelm._cli import commands


def parameters(function):
    """The name, kind and default of each parameter, in order."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def command_line():
    """For each command, its arguments in order and its options by flag."""
    return {name: _command(command) for name, command in commands.commands.items()} | {
        "dask-twelm": _command(commands)
    }


def _command(command):
    arguments, options = [], {}
    for parameter in command.params:
        facts = {
            "required": parameter.required,
            "takes_value": not getattr(parameter, "is_flag", False),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "choices": list(getattr(parameter.type, "choices", ())),
        }
        if parameter.param_type_name == "argument":
            arguments.append(facts)
        else:
            options |= dict.fromkeys(parameter.opts + parameter.secondary_opts, facts)
    return {"arguments": arguments, "options": options}
