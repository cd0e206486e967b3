"""Questions that a run puts to a person, and their answers."""

from typing import cast

from pinfold.gate.procedure import Procedure
from pinfold.model.content import Content
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import InputAnswer, InputRequest
from pinfold.store import tables
from pinfold.store.records import PromptRow, WakeupRow


class RequestInput(Procedure[InputRequest]):
    content_field = ("payload_digest", "the question")

    def take_effect(self) -> str:
        if self.run is None:
            raise Invalid("only a run can wait for a person's answer")
        prompt = self.submission.id
        receipt_id = self.settle(ReceiptKind.INPUT_REQUEST, {"prompt": prompt})
        row = PromptRow(prompt, self.run.id, self.agent.name, self.request.payload_digest, receipt_id, self.ledger.now)
        tables.prompts.insert(self.tx, row)
        self.tell("wait", row.question_digest, data={"for": "person", "prompt": prompt})
        return prompt


class AnswerInput(Procedure[InputAnswer]):
    by_agent = False
    by_operator = True
    content_field = ("payload_digest", "the answer")

    def take_effect(self) -> str:
        prompt, short = tables.prompts.find(self.tx, id=self.request.prompt), self.request.prompt[:12]
        if prompt is None:
            raise Invalid(f"there is no prompt {short}", "`pinfold prompts` lists those that wait.")
        # The operator's requests are in a row with each other, so no second answer can slip in after this.
        if prompt.answer_digest:
            raise Invalid(f"the prompt {short} has been answered already")
        if (run := tables.runs.get(self.tx, id=prompt.run)).finished_at:
            raise Invalid(f"nothing waits for the prompt {short} any more: its run ended as {run.status}")
        answer = self.ledger.keep(cast(Content, self.submission.content), prompt.run)
        tables.prompts.update(self.tx, {"id": prompt.id}, answer_digest=answer)
        self.ledger.record(
            ReceiptKind.INPUT_ANSWER,
            prompt.agent,
            {"prompt": prompt.id, "by": self.request.by},
            causes=[prompt.receipt_id],
            run=prompt.run,
            request=self.submission.json,
        )
        self.ledger.wake(WakeupRow("reply", prompt.run))
        return prompt.id
