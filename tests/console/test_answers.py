"""Answers to questions are typed, in the console and on the command line."""

import html
import re
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, TypeAdapter

import pinfold
from pinfold.model.prompting import AnswerType, AnswerTypes, Misfit, read_answer
from pinfold.store import tables
from tests.console.queues import put_question
from tests.console.visiting import MARKUP, words
from tests.gate.rig import cases

YES_NO, NUMBER, TEXT, JSON = AnswerType
LIMIT = {"type": "object", "properties": {"limit": {"type": "integer"}}, "required": ["limit"]}


class Node(BaseModel):
    next: "Node | None"


def schema_of(kind):
    return TypeAdapter(kind).json_schema()


def answer_to(rig, prompt):
    return rig.read(lambda tx: tables.get_content(tx, tables.prompts.get(tx, id=prompt).answer_digest).value)


@cases(
    ("schema", "offered", "default"),
    {
        "none": (None, tuple(AnswerType), None),
        "one without a type": ({"required": ["limit"]}, tuple(AnswerType), None),
        "bool": (schema_of(bool), (YES_NO,), YES_NO),
        "bool or None": (schema_of(bool | None), (YES_NO, JSON), YES_NO),
        "int": (schema_of(int), (NUMBER,), NUMBER),
        "words": (schema_of(Literal["yes", "no"]), (TEXT,), TEXT),
        "bool or str": (schema_of(bool | str), (YES_NO, TEXT), None),
        "false or str": (schema_of(Literal[False] | str), (TEXT, JSON), None),
        "Decimal": (schema_of(Decimal), (NUMBER, TEXT), None),
        "a model or str": (schema_of(Node | str), (TEXT, JSON), None),
        "a model that holds itself": (schema_of(Node), (JSON,), JSON),
    },
)
def test_a_type_is_chosen_for_the_person_only_if_the_question_leaves_no_other(schema, offered, default):
    assert AnswerTypes.of(schema) == AnswerTypes(offered, default)


@pytest.mark.parametrize(
    ("typed", "answer_type", "value"),
    [(" No ", YES_NO, False), ("TRUE", YES_NO, True), ("-12.50", NUMBER, -12.5), ("0", NUMBER, 0), ("0", TEXT, "0")],
)
def test_typing_is_read_as_its_type(typed, answer_type, value):
    assert repr(read_answer(typed, answer_type)) == repr(value)


@cases(
    ("answer_type", "typings"),
    {
        "yes or no": (YES_NO, ["", "nope", "0", "yes, but"]),
        "number": (NUMBER, ["", "1,000", "true", "NaN", "1_0", "12345678901234567.89", "9" * 5000]),
        "JSON": (JSON, ["", "False", "[NaN]", "1e999", '{"pay": false, "pay": true}', "[" * 100_000, "9" * 5000]),
    },
)
def test_typing_that_would_need_a_guess_is_refused(answer_type, typings):
    for typed in typings:
        with pytest.raises(Misfit):
            read_answer(typed, answer_type)


def test_a_question_without_a_schema_needs_the_person_to_choose(rig, console):
    prompt = put_question(rig)

    refused = console.press("/waiting", "Answer", answer="false")
    done = console.press("/waiting", "Answer", answer="false", type="yes-no")

    assert (refused.status_code, "The answer has no type" in words(refused)) == (400, True)
    assert "You answered alice with no." in words(done)
    assert answer_to(rig, prompt) is False


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
def test_a_misfit_is_refused_on_the_page_with_what_was_typed(rig, console):
    prompt = put_question(rig, schema=LIMIT)

    for typed, why in [
        (f"\n</textarea>{MARKUP}\u200f", "The answer is not JSON"),
        ('{"limit": "5"}', "$.limit: '5' is not of type 'integer'"),
    ]:
        page = console.press("/waiting", "Answer", answer=typed)
        assert (page.status_code, why in words(page), "<img src=x" in page.text) == (400, True, False)
        assert html.unescape(re.search("<textarea[^>]*>\n(.*)</textarea>", page.text, re.S)[1]) == typed
    assert rig.receipts("input.answer") == []

    console.press("/waiting", "Answer", answer='{"limit": 5}')
    assert answer_to(rig, prompt) == {"limit": 5}


def test_text_can_be_empty_as_a_crew_wants_it(rig, console):
    prompt = put_question(rig, schema={"type": "string"})

    assert 'with the text "".' in words(console.press("/waiting", "Answer", answer="\r\n"))
    assert answer_to(rig, prompt) == ""


def test_the_command_line_reads_an_answer_as_the_question_says_or_asks_for_its_type(cli, rig, monkeypatch):
    monkeypatch.setenv("PINFOLD_HOME", str(rig.swarm.home))
    open_ended, yes_no = put_question(rig), put_question(rig, schema={"type": "boolean"})

    assert {row[-2] for row in cli("prompts").rows} == {"any", "yes-no"}
    assert "--type yes-no" in cli("answer", open_ended, "false", code=1).err
    assert "does not fit" in cli("answer", yes_no, "false", "--type", "text", code=1).err
    assert "does not fit" in cli("answer", yes_no, "--data", '"false"', code=1).err
    cli("answer", open_ended, "false", "--type", "yes-no")
    cli("answer", yes_no[:8], "false")

    assert [repr(answer_to(rig, each)) for each in (open_ended, yes_no)] == ["False", "False"]


def test_a_schema_that_cannot_be_checked_lets_nothing_pass(rig):
    with pytest.raises(pinfold.Invalid, match="the schema of the answer is not valid"):
        put_question(rig, schema={"type": "bool"})
    for schema in ({"$ref": "#/$defs/missing"}, {"$ref": "#"}, {"$ref": "#/$defs/missing", "pattern": "a"}):
        with pytest.raises(pinfold.Invalid, match="endless or leads outside"):
            rig.swarm.answer(put_question(rig, schema=schema), True)


def test_erasing_a_run_takes_its_question_and_its_schema(rig):
    put_question(rig, "Pay Zoltan?", {"enum": ["Zoltan"]})
    (prompt,) = rig.swarm.prompts()
    rig.finish(prompt.run)

    rig.swarm.erase(on_behalf_of="ann")

    assert "Zoltan" not in repr(rig.everything())
