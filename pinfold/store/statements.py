"""SQL that SQLAlchemy compiles once and the driver then runs directly, which halves the cost of a decision."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

from sqlalchemy import ColumnElement, Dialect, Select, Table, bindparam, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from pinfold.store.columns import Coded

R = TypeVar("R")
Converter = Callable[[Any], Any]
_HOT_ROWS = 4096


@dataclass(frozen=True)
class Compiled:
    sql: str
    constants: Mapping[str, Any]
    encoders: tuple[tuple[str, Converter], ...]
    read: Converter
    """Turns one of the driver's rows into a record."""

    def parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {**self.constants, **given}
        for name, encode in self.encoders:
            if values[name] is not None:
                values[name] = encode(values[name])
        return values


class Statement:
    def __init__(
        self,
        clause: ClauseElement | Callable[[str], ClauseElement],
        make: Callable[..., Any] = lambda *row: row,
        hot: bool = False,
    ) -> None:
        """Takes a clause, or a function from the dialect's name to one. Its rows become `make(*columns)`.

        A `hot` statement reads the same few rows for every request. They are always read, but decoded only once.
        """
        self._clause = clause
        self._make = make
        self._hot = hot
        self._compiled: dict[str, Compiled] = {}

    def compiled(self, dialect: Dialect) -> Compiled:
        if dialect.name not in self._compiled:
            clause = self._clause if isinstance(self._clause, ClauseElement) else self._clause(dialect.name)
            compiler = clause.compile(dialect=dialect)
            assert isinstance(compiler, SQLCompiler)
            binds = {name: bind for bind, name in compiler.bind_names.items()}
            columns = clause.selected_columns if isinstance(clause, Select) else ()
            decoders = [(i, c.type.decode) for i, c in enumerate(columns) if isinstance(c.type, Coded)]

            def read(row: Any) -> Any:
                values = list(row)
                for index, decode in decoders:
                    if values[index] is not None:
                        values[index] = decode(values[index])
                return self._make(*values)

            self._compiled[dialect.name] = Compiled(
                sql=compiler.string,
                constants={name: bind.value for name, bind in binds.items() if not bind.required},
                encoders=tuple((name, b.type.encode) for name, b in binds.items() if isinstance(b.type, Coded)),
                read=lru_cache(maxsize=_HOT_ROWS)(read) if self._hot else read,
            )
        return self._compiled[dialect.name]


class Executor(Protocol):
    def execute(self, statement: Statement, parameters: Mapping[str, Any]) -> int: ...

    def rows(self, statement: Statement, parameters: Mapping[str, Any]) -> list[Any]: ...


class Query(Generic[R]):
    """A prepared SELECT whose rows become `make(*columns)`."""

    def __init__(self, make: Callable[..., R], clause: ClauseElement, hot: bool = False) -> None:
        self._statement = Statement(clause, make, hot)

    def all(self, tx: Executor, **parameters: Any) -> list[R]:
        return tx.rows(self._statement, parameters)

    def first(self, tx: Executor, **parameters: Any) -> R | None:
        return next(iter(self.all(tx, **parameters)), None)

    def one(self, tx: Executor, **parameters: Any) -> R:
        (row,) = self.all(tx, **parameters)
        return row


class Rows(Generic[R]):
    """A table read and written as the dataclass `record`, whose fields are its columns."""

    def __init__(self, table: Table, record: type[R], *, insert_once: bool = False, hot: bool = False) -> None:
        """With `insert_once`, inserting a key that is there already does nothing."""
        self.table = table
        self.c = table.c
        self._record = record
        self._names = [field.name for field in fields(record)]  # type: ignore[arg-type]
        self._insert_once = insert_once
        self._hot = hot
        self._insert = Statement(self._insert_clause)
        self._queries: dict[tuple[str, ...], Query[R]] = {}
        self._changes: dict[tuple[Any, ...], Statement] = {}

    def select(self, *conditions: ColumnElement[bool]) -> Select[Any]:
        return select(*(self.c[name] for name in self._names)).where(*conditions)

    def query(self, clause: ClauseElement) -> Query[R]:
        return Query(self._record, clause, self._hot)

    def all(self, tx: Executor, **equal: Any) -> list[R]:
        """The rows whose columns equal the given values, in the order of the table's key."""
        names = tuple(equal)
        if names not in self._queries:
            self._queries[names] = self.query(self.select(*self._matching(names)).order_by(*self.table.primary_key))
        return self._queries[names].all(tx, **equal)

    def find(self, tx: Executor, **equal: Any) -> R | None:
        return next(iter(self.all(tx, **equal)), None)

    def get(self, tx: Executor, **equal: Any) -> R:
        """A row that another row refers to, and that so must exist."""
        (row,) = self.all(tx, **equal)
        return row

    def insert(self, tx: Executor, record: R) -> None:
        tx.execute(self._insert, vars(record))

    def update(self, tx: Executor, where: Mapping[str, Any], **changes: Any) -> int:
        """Returns the number of rows changed, so that it can serve as a compare-and-set."""
        key = (tuple(where), tuple(changes))
        if key not in self._changes:
            values = {name: bindparam(f"new_{name}", type_=self.c[name].type) for name in changes}
            self._changes[key] = Statement(update(self.table).where(*self._matching(key[0], "old_")).values(values))
        old = {f"old_{name}": value for name, value in where.items()}
        return tx.execute(self._changes[key], old | {f"new_{name}": value for name, value in changes.items()})

    def delete(self, tx: Executor, **equal: Any) -> None:
        key = (tuple(equal),)
        if key not in self._changes:
            self._changes[key] = Statement(delete(self.table).where(*self._matching(key[0])))
        tx.execute(self._changes[key], equal)

    def _matching(self, names: tuple[str, ...], prefix: str = "") -> list[ColumnElement[bool]]:
        return [self.c[name] == bindparam(prefix + name) for name in names]

    def _insert_clause(self, dialect: str) -> ClauseElement:
        values = {name: bindparam(name, type_=self.c[name].type) for name in self._names if name != "seq"}
        clause = (sqlite if dialect == "sqlite" else postgresql).insert(self.table).values(values).inline()
        return clause.on_conflict_do_nothing() if self._insert_once else clause  # type: ignore[no-any-return]
