"""CrewAI's outputs as JSON, and back."""

import json
from contextlib import suppress
from typing import Any

from crewai import Crew, CrewOutput, TaskOutput
from crewai.lite_agent_output import LiteAgentOutput
from pydantic import BaseModel, ValidationError

from pinfold.adapters.crewai.sources import Subject
from pinfold.app.adapter import Finished
from pinfold.model.errors import Invalid
from pinfold.swarm.typed_values import Given, typed_or_fault

Output = CrewOutput | TaskOutput | LiteAgentOutput
_RETURNED = "$returned"


def finished(name: str, result: Any) -> Finished:
    if not isinstance(result, Output):
        # An after-kickoff callback may return anything.
        return Finished(name, result, {_RETURNED: typed_or_fault(result, f"the result of {name}")})
    structured = json.loads(dumped(result.pydantic)) if result.pydantic else getattr(result, "json_dict", None)
    return Finished(name, result.raw if structured is None else structured, _to_json(result))


def restore(subject: Subject, finished: Finished) -> Any:
    if finished.details is None:
        return finished.output
    if _RETURNED in finished.details:
        with suppress(Invalid):  # The work is done, and its JSON is all that can be had.
            return Given(finished.output, finished.details[_RETURNED]).value()
        return finished.output
    if not isinstance(subject, Crew):
        return LiteAgentOutput(**_from_json(finished.details, {}))
    shapes = {_label(task.output_pydantic): task.output_pydantic for task in subject.tasks if task.output_pydantic}
    return CrewOutput(**_from_json(finished.details, shapes))


def dumped(value: BaseModel) -> str:
    return value.model_dump_json(round_trip=True, by_alias=False)


def parsed(shape: Any, text: str) -> BaseModel | None:
    """None if it does not fit."""
    if not (isinstance(shape, type) and issubclass(shape, BaseModel)):
        return None
    try:
        return shape.model_validate_json(text, by_alias=False, by_name=True)
    except ValidationError:
        return None


def _to_json(output: Output) -> dict[str, Any]:
    """Without the conversations, which may be far larger than a result may be."""
    fields = output.model_dump(mode="json", exclude={"pydantic", "messages", "tasks_output"})
    if output.pydantic:
        fields["pydantic"] = [_label(type(output.pydantic)), dumped(output.pydantic)]
    if isinstance(output, CrewOutput):
        fields["tasks_output"] = [_to_json(each) for each in output.tasks_output]
    return fields


def _from_json(fields: dict[str, Any], shapes: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    if "pydantic" in fields:
        label, text = fields["pydantic"]
        fields["pydantic"] = parsed(shapes.get(label), text)
    if "tasks_output" in fields:
        fields["tasks_output"] = [TaskOutput(**_from_json(each, shapes)) for each in fields["tasks_output"]]
    return fields


def _label(shape: type[BaseModel]) -> str:
    """Not by its module, which may be `__main__` in only one of the client and the worker."""
    return f"{shape.__qualname__}({', '.join(shape.model_fields)})"
