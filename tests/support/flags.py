"""What arguments of `tenon serve` mean, read through a probe that loads no model."""

import functools
import json
import os
import shlex
import subprocess

from support.paths import probe


def interpret_all(command_lines, **variables):
    """For each list of arguments, the options as a dict, or the error as a string."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("VLLM_")}
    lines = "".join(json.dumps(arguments) + "\n" for arguments in command_lines)
    output = subprocess.check_output(
        [probe("flags_probe")], input=lines.encode(), env=environment | variables
    )
    return [json.loads(line) for line in output.splitlines()]


def interpret(line, **variables):
    return interpret_all([shlex.split(line)], **variables)[0]


def changes(flags, **variables):
    """The options that `flags` move from their defaults."""
    defaults, options = interpret("m"), interpret(f"m {flags}", **variables)
    assert isinstance(options, dict), options
    return {name: value for name, value in options.items() if value != defaults[name]}


@functools.cache
def table():
    return [
        json.loads(line) for line in subprocess.check_output([probe("flags_probe"), "table"]).splitlines()
    ]
