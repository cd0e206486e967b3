"""A team's own activities and workflows. The sandbox loads this module again for each workflow, app and all."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

import pinfold

effects: list[Any] = []
hooks: dict[str, Any] = {}
"""What an activity does after its effect, by the order that it was given."""


@dataclass
class Payment:
    order: str
    amount: float
    currency: str = "EUR"


@dataclass
class Paid:
    order: str
    nth: int


class Money:
    """Only the team's own converter can write one."""

    def __init__(self, cents):
        self.cents = cents


async def _act(order, effect):
    effects.append(effect)
    if hook := hooks.get(order):
        await hook()
    return object() if order == "no JSON" else Paid(order, len(effects))


@activity.defn
async def charge(payment: Payment) -> Paid:
    return await _act(payment.order, payment)


@activity.defn(name="Billing.Sync")
async def sync_ledger(order: str) -> Paid:
    return await _act(order, pinfold.current().idempotency_key)


@activity.defn
async def notify(order: str, channel: str = "mail") -> None:
    await _act(order, (order, channel))


@activity.defn
async def exchange(money: Money) -> Money:
    effects.append(money.cents)
    return Money(2 * money.cents)


@activity.defn
async def look_up(order: str) -> str:
    return f"ungoverned {order}"


class Bank:
    def __init__(self, name):
        self.name = name

    @activity.defn(name="refund")
    def pay_back(self, order: str, amount: int) -> str:
        effects.append((order, amount))
        while order == "endless":
            activity.heartbeat()
            activity.wait_for_cancelled_sync(0.01)
        if order == "tell":
            asyncio.run(pinfold.send("auditor", order))
        return f"{self.name} for {pinfold.current().on_behalf_of} on {threading.current_thread().name[:4]}"


@activity.defn
class Ping:
    async def __call__(self, times: int, /) -> int:
        return times


def book(entry: str, amount: Decimal) -> str:
    effects.append((entry, amount))
    return "booked"


def owner(order: str, owners) -> str:
    return owners.get(order, "ann")


@dataclass
class Call:
    activity: str
    args: list[Any]
    local: bool = False
    attempts: int = 0
    seconds: float = 60
    heartbeat: float | None = None
    id: str | None = None
    queue: str | None = None
    cancellable: bool = False


@workflow.defn
class Script:
    """Makes each call in turn, and returns what came of each. Other steps are "wait", "continue" and "child"."""

    def __init__(self):
        self.signalled = False

    @workflow.signal
    def go(self):
        self.signalled = True

    @workflow.run
    async def run(self, steps: list[Call]) -> list[Any]:
        results = []
        for index, step in enumerate(steps):
            if step.activity == "wait":
                await workflow.wait_condition(lambda: self.signalled)
            elif step.activity == "fail" and workflow.info().attempt == 1:
                raise ApplicationError("the workflow's first attempt")
            elif step.activity == "continue":
                workflow.continue_as_new(steps[index + 1 :])
            elif step.activity == "child":
                return results + await workflow.execute_child_workflow(Script.run, steps[index + 1 :])
            elif step.activity != "fail":
                results.append(await self._call(step))
        return results

    async def _call(self, step):
        options = {
            "args": step.args,
            "activity_id": step.id,
            "start_to_close_timeout": timedelta(seconds=step.seconds),
            "retry_policy": RetryPolicy(timedelta(milliseconds=50), 1, maximum_attempts=step.attempts),
            "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        }
        if step.local:
            call = workflow.start_local_activity(step.activity, **options)
        else:
            heartbeat = step.heartbeat and timedelta(seconds=step.heartbeat)
            call = workflow.start_activity(step.activity, task_queue=step.queue, heartbeat_timeout=heartbeat, **options)
        if step.cancellable:
            await workflow.wait_condition(lambda: self.signalled)
            call.cancel()
        try:
            return await call
        except (ActivityError, ApplicationError) as error:
            if is_cancelled_exception(error):
                return "cancelled"
            cause = error.cause if isinstance(error, ActivityError) else error
            if not isinstance(cause, ApplicationError):
                return {"error": type(cause).__name__}
            details = cause.details[0] if cause.details else {}
            return {"error": cause.type, "final": cause.non_retryable, "text": cause.message, **details}


@workflow.defn
class Exchange:
    @workflow.run
    async def run(self, cents: int) -> int:
        money = await workflow.execute_activity(exchange, Money(cents), start_to_close_timeout=timedelta(minutes=1))
        return money.cents


app = pinfold.App("billing", resources={"owners": lambda: {"bobs": "bob"}}, facts=[owner], tools=[book])
app.agent(pinfold.Activities("biller", [charge, sync_ledger, notify, exchange, Ping]))
app.agent(pinfold.Activities("refunder", [Bank.pay_back]))
app.tool(sync_ledger, idempotent=True)
