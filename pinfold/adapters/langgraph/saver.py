"""A user's checkpointer, as the loop of one turn sees it.

The loop may run again from its start, on any worker. It then reads what it read before, and writes the same checkpoints
under the same ids, which a checkpointer takes as one. So the thread is as far as the run is, and never forks.
"""

import asyncio
import base64
import copy
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONF, CONFIG_KEY_CHECKPOINT_ID, CONFIG_KEY_CHECKPOINT_NS, NS_END
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel._checkpoint import put_writes_accepts_task_path

from pinfold.adapters.langgraph.checkpoint_ids import moment_after
from pinfold.adapters.langgraph.context import without_fields
from pinfold.adapters.langgraph.deeds import Deeds
from pinfold.adapters.langgraph.places import INVOCATION, first_value, in_graph
from pinfold.app.threads import blocking, invoke
from pinfold.model.errors import RunFailed
from pinfold.model.runs import RunStatus
from pinfold.store import tables
from pinfold.swarm.in_run import InRun
from pinfold.swarm.patience import patiently

_RANDOM_PART = re.compile(r"(?<=^\d{32}\.)[\d.e-]+$")


class TurnSaver(BaseCheckpointSaver[Any]):
    def __init__(self, saver: BaseCheckpointSaver[Any], now: InRun) -> None:
        self.serde = saver.serde
        self.deeds = Deeds(now)
        self.origins: dict[str, tuple[str, int]] = {}
        """For a checkpoint that `update_state` made: the one at which the graph stopped, and how many steps back."""
        self.taken: dict[str, Any] = {}
        """The value of `Command(resume=...)`, by the id of each task that it has gone to."""
        self.began_in_format_1 = False
        self._saver = saver
        self._live = now.live
        self._database, self._run = now.direct.core.database, now.caller.run
        self._salt = int(str(now.caller.run)[:12], 16)
        self._opened: list[tuple[CheckpointTuple | None, int]] = []

    async def open(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint at which the turn begins. The loop's first read gets the same."""
        self._opened.append(await self._read(config))
        if head := self._opened[0][0]:
            await self.deeds.load(self.origin_of(head.checkpoint["id"])[0])
        return head

    def origin_of(self, checkpoint: str) -> tuple[str, int]:
        return self.origins.get(checkpoint, (checkpoint, 0))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found, moment = self._opened.pop() if self._opened else await self._read(config)
        if invocation := INVOCATION.get():
            invocation.clock = max(invocation.clock or 0, moment)
        return found

    async def aput(self, config: RunnableConfig, *args: Any) -> RunnableConfig:
        return await self._write("put", config, *args) or config

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        takes_path = all(map(put_writes_accepts_task_path, (self._saver.put_writes, self._saver.aput_writes)))
        await self._write("put_writes", config, writes, task_id, *[task_path] * takes_path)

    async def aget_delta_channel_history(self, **options: Any) -> Any:
        return await self._call("get_delta_channel_history", **options)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await self._list(config, **options):
            yield each

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if asyncio._get_running_loop() is self._live.loop:
            # An async checkpointer raises here. On another thread it would wait for ever for this blocked loop.
            self._saver.get_tuple(without_fields(config))
        return blocking(self.aget_tuple(config))

    def put(self, config: RunnableConfig, *args: Any) -> RunnableConfig:
        return blocking(self.aput(config, *args))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        blocking(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(self, **options: Any) -> Any:
        return blocking(self.aget_delta_channel_history(**options))

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Checkpointers add a random part, to keep branches apart, under which a rerun would store each value again."""
        version = self._saver.get_next_version(current, channel)
        return _RANDOM_PART.sub(f"0.{self._salt:016}", version) if isinstance(version, str) else version

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "TurnSaver":
        twin = copy.copy(self)
        twin._saver = self._saver.with_allowlist(extra_allowlist)
        twin.serde = twin._saver.serde
        return twin

    async def _read(self, config: RunnableConfig) -> tuple[CheckpointTuple | None, int]:
        """A checkpoint never changes, so the journal needs only its id, and the writes that were then pending on it."""
        now, found = in_graph(), await self._call("get_tuple", without_fields(config))
        seen: dict[str, Any] = {"id": found and found.checkpoint["id"], "format": 2}
        seen["moment"] = moment_after(seen["id"])
        if found:
            encoding, body = self.serde.dumps_typed([list(write) for write in found.pending_writes or ()])
            seen |= {"writes": [encoding, base64.b64encode(body).decode()], "origin": await self._origin(found)}
        namespace, seen["reader"] = config[CONF].get(CONFIG_KEY_CHECKPOINT_NS, ""), now.steps.name("checkpoint")
        # A task's subgraph starts from the same place in each of the task's tries, even with another input.
        is_a_tasks = NS_END in namespace and not config[CONF].get(CONFIG_KEY_CHECKPOINT_ID)
        first = await first_value(now, namespace if is_a_tasks else seen["reader"], seen)
        self.began_in_format_1 |= "format" not in first
        if first["reader"] != seen["reader"]:
            first = first | {"moment": await first_value(now, seen["reader"], seen["moment"])}
        if first["id"] is None:
            return None, first["moment"]
        if first["id"] != seen["id"]:
            found = await self._call("get_tuple", _at(config, first["id"]))
        if found is None:
            raise RunFailed(
                f"the checkpointer no longer has the checkpoint {first['id']}, at which this turn began",
                "Use one that outlives a worker, is shared by all workers, and keeps a thread's history.",
            )
        if (first["id"], first["writes"]) != (seen["id"], seen.get("writes")):
            writes = self.serde.loads_typed((first["writes"][0], base64.b64decode(first["writes"][1])))
            found = found._replace(pending_writes=[tuple(write) for write in writes])
        self.origins[first["id"]] = tuple(first["origin"])
        return found, first["moment"]

    async def _origin(self, found: CheckpointTuple) -> tuple[str, int]:
        """An update of an older checkpoint begins a branch, whose nodes are meant to run anew."""
        updates = 0
        while found.metadata.get("source") == "update" and found.parent_config:
            before = await self._list(_at(found.config, None), before=found.config, limit=1)
            if [each.checkpoint["id"] for each in before] != [found.parent_config[CONF][CONFIG_KEY_CHECKPOINT_ID]]:
                break
            found, updates = before[0], updates + 1
        return found.checkpoint["id"], updates

    async def _write(self, method: str, config: RunnableConfig, *args: Any) -> Any:
        # A loop that is let go cancels its nodes, and would write that down as their failure.
        # One whose run was cancelled hears of it late, when the thread may be the next turn's.
        if self._live.outcome is not None or self._live.journal.is_dry or not await self._is_running():
            return None
        await self._live.flush()  # The thread must hold nothing that a replay would not write again.
        return await asyncio.shield(self._call(method, without_fields(config), *args))

    async def _is_running(self) -> bool:
        run = await patiently(partial(self._database.read, partial(tables.runs.get, id=self._run)))
        if run.status not in (RunStatus.RUNNING, RunStatus.COMPLETED):
            self._live.end(RunFailed(f"the run has ended as {run.status}, and its thread may have moved on"))
        return run.status is RunStatus.RUNNING

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        saver = self._saver
        return await self._either(
            partial(getattr(saver, f"a{method}"), *args, **kwargs), partial(getattr(saver, method), *args, **kwargs)
        )

    async def _list(self, config: RunnableConfig | None, **options: Any) -> Sequence[CheckpointTuple]:
        async def listed() -> Any:
            return [each async for each in self._saver.alist(config, **options)]

        return tuple(await self._either(listed, lambda: [*self._saver.list(config, **options)]))

    async def _either(self, when_async: Callable[[], Any], when_sync: Callable[[], Any]) -> Any:
        """A checkpointer may have only one kind of method, and its async ones are tied to the worker's loop."""
        at_home = asyncio.get_running_loop() is self._live.loop
        first, second = (when_async, when_sync) if at_home else (when_sync, when_async)
        try:
            return await invoke(first)
        except NotImplementedError:
            return await invoke(second)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iter(blocking(self._list(config, **options)))


def _at(config: RunnableConfig, checkpoint: str | None) -> RunnableConfig:
    place = {key: config[CONF].get(key, "") for key in ("thread_id", CONFIG_KEY_CHECKPOINT_NS)}
    return RunnableConfig(configurable=place | ({CONFIG_KEY_CHECKPOINT_ID: checkpoint} if checkpoint else {}))
