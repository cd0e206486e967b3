"""What enforcement rules would have made of a series of receipts."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pinfold.model.chain import Chain, Stage
from pinfold.model.end_users import ANYONE, NOBODY
from pinfold.model.engine import EnforcementRule
from pinfold.model.identity import Standing
from pinfold.model.receipt import ReceiptKind, Stub
from pinfold.rules.enforcement import counts_for, is_offence, next_step


@dataclass
class Course:
    """One chain, as it would run if nobody countersigned and the agent did not relapse."""

    agent: str
    acting_for: str
    rule: str
    quarantined_at: datetime | None = None
    evicted_at: datetime | None = None
    ended_at: datetime | None = None
    requests_stopped: int = 0

    @property
    def stopped_at(self) -> datetime | None:
        stopped = self.quarantined_at or self.evicted_at
        return None if stopped and self.ended_at and self.ended_at < stopped else stopped


class Forecast:
    def __init__(self, rules: Sequence[EnforcementRule]) -> None:
        self._rules = rules
        self._courses: list[Course] = []
        self._open: dict[tuple[str, str], dict[str, Course]] = defaultdict(dict)
        self._offences: dict[tuple[str, str, str], deque[datetime]] = defaultdict(deque)

    def stopped(self) -> list[Course]:
        return [course for course in self._courses if course.stopped_at]

    def stops(self, request: Stub) -> bool:
        """Whether the agent would have been stopped by then. If so, the request counts for its course."""
        for acting_for in (ANYONE, request.end_user or NOBODY):
            for course in self._open_at(request.agent or "", acting_for, request.time):
                if course.stopped_at and course.stopped_at <= request.time:
                    course.requests_stopped += 1
                    return True
        return False

    def see(self, receipt: Stub) -> None:
        if receipt.agent is None:
            return
        if receipt.kind is ReceiptKind.AGENT_REGISTER or receipt.evidence.get("why") == "release":
            self._release(receipt.agent, receipt)
        elif not receipt.kind.startswith("enforcement."):
            for rule in self._rules:
                if is_offence(rule.detect.trigger, receipt) and (whom := counts_for(rule, receipt, Standing.ACTIVE)):
                    self._count(rule, receipt.agent, whom, receipt.time)

    def _open_at(self, agent: str, acting_for: str, time: datetime) -> list[Course]:
        courses = self._open.get((agent, acting_for), {}).values()
        return [course for course in courses if course.ended_at is None or course.ended_at > time]

    def _release(self, agent: str, receipt: Stub) -> None:
        """The operator is taken to have stepped in when they really did."""
        acting_for = (receipt.end_user or NOBODY) if "group_by" in receipt.evidence else ANYONE
        for course in self._open_at(agent, acting_for, receipt.time):
            if receipt.evidence.get("rule", course.rule) == course.rule:
                course.ended_at = receipt.time
                if course.evicted_at and course.evicted_at > receipt.time:
                    course.evicted_at = None

    def _count(self, rule: EnforcementRule, agent: str, acting_for: str, time: datetime) -> None:
        if any(course.rule == rule.name for course in self._open_at(agent, acting_for, time)):
            return
        times = self._offences[agent, acting_for, rule.name]
        times.append(time)
        while times[0] < time - rule.detect.time_window:
            times.popleft()
        if len(times) >= rule.detect.count_threshold:
            times.clear()
            course = self._open[agent, acting_for][rule.name] = _course(rule, agent, acting_for, time)
            self._courses += [course] if course.stopped_at else []


def _course(rule: EnforcementRule, agent: str, acting_for: str, detected_at: datetime) -> Course:
    course = Course(agent, acting_for, rule.name)
    chain = Chain("", agent, acting_for, rule.name, rule, Stage.DETECT, detected_at, "")
    while step := next_step(chain):
        if step.stage is Stage.QUARANTINE:
            course.quarantined_at = step.due
        elif step.stage is Stage.EVICT:
            course.evicted_at = step.due
        elif step.stage is Stage.REVERSE:
            course.ended_at = step.due
        closed_at = course.evicted_at or course.ended_at
        chain = replace(
            chain, stage=step.stage, stage_at=step.due, quarantined_at=course.quarantined_at, closed_at=closed_at
        )
    return course
