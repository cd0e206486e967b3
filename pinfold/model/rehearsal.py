"""What comes of judging recorded requests under another constitution."""

from typing import Literal

from pinfold.model.base import Frozen
from pinfold.model.receipt import Outcome
from pinfold.model.times import Time

Change = Literal["newly_denied", "newly_allowed", "newly_waiting", "not_judged", "unchanged"]
_MOST_EXAMPLES = 3


class Finding(Frozen):
    """About one recorded request."""

    receipt: str
    position: int
    change: Change
    was: Outcome
    now: Outcome | None = None
    grounds: tuple[str, ...] = ()
    """The rules, budget or deny reason behind a change, or else what kept it from being judged."""


class Group(Frozen):
    change: Change
    ground: str
    count: int
    examples: tuple[str, ...]
    """The ids of its first receipts."""


class Findings(Frozen):
    newly_denied: int = 0
    newly_allowed: int = 0
    unchanged: int = 0
    newly_waiting: int = 0
    """They would wait for a person, and did not."""
    not_judged: int = 0
    groups: tuple[Group, ...] = ()
    """The largest first. A request that two rules refuse is in the group of each."""

    def plus(self, findings: list[Finding]) -> "Findings":
        counts, groups = self.model_dump(exclude={"groups"}), {(each.change, each.ground): each for each in self.groups}
        for finding in findings:
            counts[finding.change] += 1
            for ground in finding.grounds:
                known = groups.get((finding.change, ground))
                count, examples = (known.count, known.examples) if known else (0, ())
                examples = (*examples, finding.receipt)[:_MOST_EXAMPLES]
                groups[finding.change, ground] = Group(
                    change=finding.change, ground=ground, count=count + 1, examples=examples
                )
        return Findings(**counts, groups=tuple(sorted(groups.values(), key=lambda group: -group.count)))


class Stopped(Frozen):
    """An agent that the enforcement rules would have stopped."""

    agent: str
    end_user: str | None
    rule: str
    quarantined_at: Time | None
    evicted_at: Time | None
    requests_stopped: int
    """How many of its later requests would have met that."""
    was_stopped: bool
    """It really was quarantined or evicted, at some time in the span."""


class Replayed(Findings):
    stopped: tuple[Stopped, ...] = ()
    warnings: tuple[str, ...] = ()
