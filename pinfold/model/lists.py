"""Lets `engine.yaml` leave the brackets off a list of one."""

from pydantic import BeforeValidator

ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
