"""Shorthand for declaring tables."""

from typing import Any

from sqlalchemy import Column, Index, MetaData, Text, text

from pinfold.store.columns import Serial

metadata = MetaData()


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def optional(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind)


def key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=kind is Serial)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where), unique=unique)
