"""An open swarm: its settings, store, keys and gate."""

import secrets
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self, TypeVar, cast

from pinfold.gate.gate import Gate
from pinfold.gate.ledger import no_such_agent
from pinfold.gate.observing import Observer
from pinfold.model.base import Frozen, Label
from pinfold.model.caching import cached_property
from pinfold.model.documents import LOG, OPERATOR, Author, agent_signer
from pinfold.model.end_users import is_pseudonym, pseudonym
from pinfold.model.errors import Invalid, nearest
from pinfold.model.files import make_folder
from pinfold.model.identity import AdmissionMode
from pinfold.model.keys import Signer, key_id
from pinfold.model.settings import Settings
from pinfold.store import tables
from pinfold.store.database import Database
from pinfold.store.migrate import migrate, revision
from pinfold.store.records import AgentRow, KeyRow, SwarmRow
from pinfold.store.schema import REVISION
from pinfold.store.signers import current_key_id
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Clock, Transaction
from pinfold.swarm.actor import Actor
from pinfold.swarm.authors import Authors
from pinfold.swarm.forwarding import Forwarder
from pinfold.swarm.keyring import Keyring, load_or_create_key
from pinfold.swarm.lanes import Lanes
from pinfold.swarm.patience import Runner
from pinfold.swarm.sequencer import Sequencer
from pinfold.swarm.tracing import tracer_of_decisions

T = TypeVar("T")
STORE = "store.db"


class _EndUser(Frozen):
    on_behalf_of: Label


class Core:
    """Keys are read when first needed. So reading needs none, and a worker needs no operator's key."""

    def __init__(self, settings: Settings, database: Database, swarm: SwarmRow) -> None:
        self.settings = settings
        self.database = database
        self.id = swarm.id
        self._pseudonym_key = swarm.pseudonym_key
        self.home = home_of(settings)
        self.keyring = keyring_of(settings)
        self.authors = Authors(swarm.id, database, self.keyring)
        self.sequencer = Sequencer(database)
        self.lanes = Lanes(database, settings.max_denials_per_second)
        self.observers: list[Observer] = [tracer_of_decisions(swarm.id)] if settings.tracing else []
        self._actors: dict[str, Actor] = {}

    @classmethod
    def open(cls, settings: Settings, clock: Clock | None = None) -> Self:
        location = location_of(settings)
        with _closed_on_error(Database(location, clock)) as database:
            # Connecting would create the file.
            found = None if isinstance(location, Path) and not location.exists() else revision(database)
            if found not in (None, REVISION):
                migrate(database)
            if swarm := found and database.read(tables.swarm.find):
                return cls(settings, database, swarm)
            raise Invalid(f"there is no swarm at {database.name}", "Run `pinfold init`, or set PINFOLD_HOME.")

    @classmethod
    def create(cls, settings: Settings, admission: str, clock: Clock | None = None) -> Self:
        """Durable on return. One that was cut short can be run again."""
        if admission not in list(AdmissionMode):
            raise Invalid(f"{admission!r} is not an admission mode", nearest(admission, map(str, AdmissionMode)))
        home, keyring = home_of(settings), keyring_of(settings)
        with _closed_on_error(Database(location_of(settings), clock)) as database:
            database.check_can_hold_swarm()
            try:
                make_folder(home)
            except OSError as error:
                raise Invalid(f"cannot make the folder {home}: {error.strerror}") from None
            migrate(database)
            taken = Invalid(f"there is already a swarm at {database.name}")
            if database.read(tables.swarm.find):
                raise taken
            files = {OPERATOR: keyring.operator_file, LOG: keyring.log_file}
            keys = {signer: load_or_create_key(file, f"the {signer}") for signer, file in files.items()}

            def found(tx: Transaction) -> SwarmRow:
                swarm = SwarmRow(str(uuid.uuid4()), AdmissionMode(admission), 0, None, tx.now, secrets.token_hex(32))
                tables.swarm.insert(tx, swarm)
                if tables.swarm.get(tx).id != swarm.id:
                    raise taken
                for signer, key in keys.items():
                    tables.keys.insert(tx, KeyRow(key_id(key.public_key), signer, key.public_key, tx.now))
                return swarm

            return cls(settings, database, database.write(found))

    @cached_property
    def gate(self) -> Gate:
        self.authors.current(LOG)
        gate = Gate(self.database, self.id, self.authors, self.settings, self.observers)
        # Threads that race here share the first. With a lock, each would wait for a stalled store in turn.
        return cast(Gate, vars(self).setdefault("gate", gate))

    @property
    def operator(self) -> Author:
        """With the key that is in force now, like `log`. So neither is to be kept."""
        return self.authors.current(OPERATOR)

    @property
    def log(self) -> Author:
        return self.authors.current(LOG)

    def with_log_key(self, work: Callable[[Author], T]) -> T:
        """What `work` returns from a run during which the log's key stayed the same."""
        while True:
            log = self.log
            result = work(log)
            if self.log.header == log.header:
                return result

    def public_key(self, signer: str) -> str:
        """The one that is in force now. No private key is read."""
        return self.database.read(lambda tx: tables.keys.get(tx, id=current_key_id(tx, signer))).public_key

    def end_user(self, on_behalf_of: str | None) -> str | None:
        """The pseudonym for an end user's id. A pseudonym stands for itself, since no run can have one as its id."""
        if on_behalf_of is None:
            return None
        given = _EndUser.checked("the end user", on_behalf_of=on_behalf_of).on_behalf_of
        return given if is_pseudonym(given) else pseudonym(self._pseudonym_key, given)

    def agent(self, name: str) -> AgentRow:
        return self.database.read(lambda tx: _find_agent(tx, name) or no_such_agent(tx, name))

    def lane(self, name: str, may_leave: bool = False) -> Runner:
        """For an agent's requests. A send that `may_leave` for a host is acted on at once, and so commits alone."""
        if may_leave and (name not in self._actors or self._actors[name].forwarder.is_joined):
            return on_thread
        return partial(self.lanes.run, name)

    def actor(self, name: str) -> Actor:
        if name not in self._actors:

            def current_key() -> Signer:
                return self.authors.current(agent_signer(self.agent(name).name)).key

            # Threads that race here share the first, since an actor that is dropped closes its link to a host.
            self._actors.setdefault(name, Actor(self.gate, agent_signer(name), current_key, Forwarder(self, name)))
        return self._actors[name]


@contextmanager
def _closed_on_error(database: Database) -> Iterator[Database]:
    try:
        yield database
    except BaseException:
        database.close()
        raise


def _find_agent(tx: Transaction, name: str) -> AgentRow | None:
    return tables.agents.find(tx, name=name) if name.isprintable() else None


def home_of(settings: Settings) -> Path:
    return settings.home.expanduser().resolve()


def keyring_of(settings: Settings) -> Keyring:
    return Keyring(settings.keys_dir.expanduser().resolve() if settings.keys_dir else home_of(settings) / "keys")


def location_of(settings: Settings) -> Path | str:
    return settings.database_url or home_of(settings) / STORE
