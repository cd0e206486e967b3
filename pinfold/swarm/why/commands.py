"""Writes the command of a remedy."""

import shlex

Option = tuple[str, str | None]


def command(words: str, name: str | None = None, *options: Option) -> str:
    """No name or value can pass for an option, or for more of the command. An option without a value is left out."""
    flags = []
    for flag, value in options:
        if value:
            flags += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
    arguments = flags if name is None else [*flags, "--", name] if name.startswith("-") else [name, *flags]
    return shlex.join(["pinfold", *words.split(), *arguments])
