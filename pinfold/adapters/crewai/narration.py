"""What a client is told of a model's text: the answer, without ReAct's thoughts or anything past a stop word."""

from collections.abc import Sequence
from typing import Any

from crewai.agents.constants import FINAL_ANSWER_ACTION
from crewai.agents.parser import AgentFinish
from crewai.utilities.agent_utils import format_answer
from crewai.utilities.message_utils import message_content_text

from pinfold.app.stepping import Say

_REACT_OPENINGS = ("Thought:", "Action:", FINAL_ANSWER_ACTION)
# CrewAI trims these from the end of an answer.
_TRIMMED = " \t\r\n`"


class Narrator:
    """For one attempt at a call. Text is held back only for as long as it may turn out not to be the answer."""

    def __init__(self, say: Say, messages: list[Any], stops: Sequence[str], native_tools: bool) -> None:
        self._say, self._stops = say, [stop for stop in stops if stop]
        self._parsed = not native_tools
        """CrewAI will read the text as ReAct."""
        self._thinking = self._parsed and any(FINAL_ANSWER_ACTION in message_content_text(each) for each in messages)
        self._undecided = self._parsed and not self._thinking
        self._marked = self._stopped = False
        self._held = ""
        self._said: list[str] = []

    def hear(self, delta: str) -> None:
        if self._stopped:
            return
        self._held += delta
        if ends := [self._held.index(stop) for stop in self._stops if stop in self._held]:
            self._held, self._stopped = self._held[: min(ends)], True
        if self._has_begun():
            sure = self._held[: len(self._held) - self._start_of_stop()].rstrip(_TRIMMED)
            self._held = self._held[len(sure) :]
            self._tell(sure)

    def finish(self, answer: Any) -> None:
        """Says whatever is left, which is everything if the model did not stream."""
        if not isinstance(answer, str):
            self._tell("" if self._parsed else self._held)  # The words that came with its tool calls.
            return
        if self._parsed:
            step = format_answer(answer)
            answer = step.output if isinstance(step, AgentFinish) else ""
        if answer.startswith(said := "".join(self._said)):
            self._tell(answer[len(said) :])

    def _has_begun(self) -> bool:
        if self._undecided:
            start = self._held.lstrip()
            self._thinking = start.startswith(_REACT_OPENINGS)
            self._undecided = not self._thinking and any(each.startswith(start) for each in _REACT_OPENINGS)
        if self._thinking:
            _, marker, rest = self._held.partition(FINAL_ANSWER_ACTION)
            self._thinking, self._marked = not marker, bool(marker)
            self._held = rest if marker else self._held[-max(map(len, [FINAL_ANSWER_ACTION, *self._stops])) :]
        if self._marked and not self._said:
            self._held = self._held.lstrip()
        return not (self._undecided or self._thinking)

    def _start_of_stop(self) -> int:
        """How many of the last characters could be the first of a stop word."""
        sizes = (size for stop in self._stops for size in range(1, len(stop)) if self._held.endswith(stop[:size]))
        return max(sizes, default=0)

    def _tell(self, text: str) -> None:
        if text:
            self._said.append(text)
            self._say(text)
