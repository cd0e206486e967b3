"""Questions that a run puts to a person, and their answers."""

from functools import partial
from typing import cast

from pinfold.gate.procedure import Procedure
from pinfold.model.content import Content
from pinfold.model.deferring import deferred
from pinfold.model.errors import Invalid
from pinfold.model.prompting import check_fits, check_schema
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import InputAnswer, InputRequest
from pinfold.store import tables
from pinfold.store.records import PromptRow, WakeupRow


class RequestInput(Procedure[InputRequest]):
    content_field = ("payload_digest", "the question")

    def take_effect(self) -> str:
        if self.run is None:
            raise Invalid("only a run can wait for a person's answer")
        prompt, question, schema = self.submission.id, self.request.payload_digest, None
        evidence = {"prompt": prompt}
        if self.request.with_schema:
            question, schema = self._keep_question_and_schema()
            evidence |= {"question_digest": question, "schema_digest": schema}  # Erasure finds them by these.
        receipt_id = self.settle(ReceiptKind.INPUT_REQUEST, evidence)
        row = PromptRow(prompt, self.run.id, self.agent.name, question, receipt_id, self.ledger.now, None, schema)
        tables.prompts.insert(self.tx, row)
        self.tell("wait", row.question_digest, data={"for": "person", "prompt": prompt})
        return prompt

    def _keep_question_and_schema(self) -> tuple[str, str]:
        asked = self.submission.value
        if not (isinstance(asked, dict) and asked.keys() == {"question", "schema"}):
            raise Invalid("a question with a schema is an object of `question` and `schema`")
        check_schema(asked["schema"])
        question, schema = Content.of(asked["question"], "the question"), Content.of(asked["schema"], "the schema")
        return self.ledger.keep(question, self.request.run), self.ledger.keep(schema, self.request.run)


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
        if prompt.schema_digest:
            schema = tables.get_content(self.tx, prompt.schema_digest).value
            deferred(self.submission.id, partial(check_fits, self.submission.value, schema))  # With no lock held.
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
