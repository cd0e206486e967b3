"""`human_input`, as a durable wait instead of a prompt at the worker's terminal."""

import json
from typing import Any

from crewai.agents.parser import AgentFinish
from crewai.core.providers.human_input import ExecutorContext, SyncHumanInputProvider

from pinfold.adapters.crewai.work import current_work, now, settle
from pinfold.model.canonical import fingerprint

_FEEDBACK = {"anyOf": [{"type": "string"}, {"enum": [True, None]}]}


class DurableFeedback(SyncHumanInputProvider):
    def handle_feedback(self, formatted_answer: AgentFinish, context: ExecutorContext) -> AgentFinish:
        answer = formatted_answer
        while feedback := self._review(answer, context):
            if voice := current_work().voice:
                voice.withdraw()
            current_work().conversation.reopen("feedback", feedback)
            context.messages.append(context._format_feedback_message(feedback))
            answer = context._invoke_loop()
        return answer

    def _review(self, answer: AgentFinish, context: ExecutorContext) -> str:
        """Empty if the person accepts, or if the run went on from this answer before the task had `human_input`."""
        if now().noted(_review_name()):
            return ""
        question = {
            "ask": "Give feedback on this output, or an empty answer to accept it.",
            "task": context.task and context.task.description,
            "output": self._get_output_string(answer),
        }
        given: Any = settle(now().ask_person(question, _FEEDBACK))
        if given is None or given is True:
            return ""
        return given.strip() if isinstance(given, str) else json.dumps(given, ensure_ascii=False)


def pass_unreviewed() -> None:
    """For a task without `human_input`, once its agent has answered."""
    now().note(_review_name(), True)


def _review_name() -> str:
    return fingerprint("unreviewed", current_work().conversation.next_turn)
