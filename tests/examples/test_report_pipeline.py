import json
import re
from pathlib import Path

import pytest

import pinfold
from examples.report_pipeline.__main__ import own_swarm
from examples.report_pipeline.app import app, triage
from examples.report_pipeline.script import SCRIPT
from pinfold.testing import ScriptedModel, calls, hands_off
from tests.provider import calling
from tests.rehearsal.support import assert_replay_changes_nothing

TOPIC = "The history of the Rust language"
LONG, SHORT = "word " * 200, "# " + "word " * 199


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def write(swarm, out):
    """Runs the pipeline on a topic, with the writer's lines if any are given."""

    async def write(*lines, topic=TOPIC, model=SCRIPT, session=None, **places):
        await swarm.deploy(
            app, model=ScriptedModel({"triage": [hands_off("writer")], "writer": lines}) if lines else model
        )
        return await swarm.run(triage, topic, context={"out": out, **places}, session=session)

    return write


def steps(swarm):
    taken = [receipt for receipt in swarm.receipts() if receipt.kind in ("envelope.send", "tool.call")]
    return [(receipt.agent, receipt.evidence.get("tool") or receipt.evidence["to"]) for receipt in taken]


def trips(swarm):
    return [receipt.evidence["guardrail"] for receipt in swarm.receipts(kind="guardrail.trip")]


def test_the_command_writes_an_article_and_another_process_continues_its_session(example, tmp_path, request):
    first = example("report_pipeline", TOPIC, "--json")

    assert (first.returncode, first.stderr) == (0, "")
    article = (tmp_path / "out" / "draft.md").read_text()
    assert "Graydon Hoare" in article
    assert article in first.stdout
    assert "the model is scripted" in first.stdout
    assert "researcher calls search" in first.stdout
    report = json.loads(first.stdout.splitlines()[-1])
    assert report["counts"]["tool.call"] == 2
    with pinfold.Swarm.open(report["home"]) as swarm:
        (run,) = swarm.runs()
        assert_replay_changes_nothing(swarm, tmp_path)
    assert run.session == "pipeline-cli"
    assert f"Workflow id: {run.workflow_id}\n" in first.stdout
    trace_id, traces = re.search(r"Trace id: (trace_\w+) \(in (.+)\)", first.stdout).groups()
    spans = [
        span for span in map(json.loads, Path(traces).read_text().splitlines()) if span.get("trace_id") == trace_id
    ]
    assert {"triage", "researcher", "writer"} <= {span["span_data"].get("name") for span in spans}

    provider = request.getfixturevalue("provider")
    provider.answers += [calling("transfer_to_writer"), "Rust is a language."]
    second = example("report_pipeline", "Make it shorter", "--model", "some-model", "--out", "second")

    assert (second.returncode, second.stderr) == (1, "error: the guardrail at_least_200_words refused the output\n")
    assert not (tmp_path / "second").exists()
    asked = provider.requests[0]
    assert (asked["model"], asked.instructions) == ("some-model", triage.instructions)
    assert asked.prompt == f"{TOPIC}\nMake it shorter"
    assert any("Graydon Hoare" in result for result in asked.results)


def test_the_command_leaves_a_swarm_of_other_agents_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PINFOLD_HOME", str(tmp_path))
    with pinfold.Swarm.create() as swarm:
        swarm.add_agent("stranger")

    with pytest.raises(pinfold.Invalid, match="has other agents"):
        own_swarm()


async def test_the_article_is_made_of_what_the_search_found(swarm, write, out, tmp_path):
    (sources := tmp_path / "sources").mkdir()
    (sources / "pens.txt").write_text(f"A pinfold held strays. {LONG}\n\nA mill ground corn.")

    result = await write(topic="Pinfolds", sources=sources)

    assert result.final_output == f"# Pinfolds\n\nA pinfold held strays. {LONG}[pens.txt]\n"
    assert (out / "draft.md").read_text() == result.final_output
    assert steps(swarm) == [
        ("triage", "researcher"),
        ("researcher", "search"),
        ("researcher", "writer"),
        ("writer", "save_draft"),
    ]
    brief = json.loads(swarm.inbox("writer")[0].payload["arguments"])
    assert brief == {"findings": [f"A pinfold held strays. {LONG}[pens.txt]"]}


async def test_the_web_provider_is_searched_in_place_of_the_folder(write, web):
    web.results = [{"url": "https://example.org/rust", "content": LONG}]

    result = await write(web=web.url)

    assert result.final_output == f"# {TOPIC}\n\n{LONG}[https://example.org/rust]\n"


async def test_material_that_the_user_supplies_goes_straight_to_the_writer(swarm, write):
    await write(topic=LONG)

    assert steps(swarm) == [("triage", "writer"), ("writer", "save_draft")]


@pytest.mark.parametrize(
    ("scripts", "guardrail"),
    [
        ({"writer": [calls("save_draft", article=SHORT), SHORT]}, "at_least_200_words"),
        ({"writer": [calls("save_draft", article=SHORT), LONG]}, "article_is_saved"),
        ({"triage": ["Which topic?"]}, "at_least_200_words"),
        ({"triage": [hands_off("researcher")], "researcher": [LONG]}, "article_is_saved"),
    ],
    ids=["199 words", "a long answer after a short draft", "triage answers", "the researcher answers"],
)
async def test_a_run_without_an_article_fails_and_leaves_no_file(swarm, write, out, scripts, guardrail):
    with pytest.raises(pinfold.GuardrailTripped, match=guardrail):
        await write(model=ScriptedModel({"triage": [hands_off("writer")], **scripts}))

    assert trips(swarm) == [guardrail]
    assert not out.exists()


async def test_no_file_name_leads_out_of_the_folder(swarm, write, out, tmp_path):
    (outside := tmp_path / "outside.md").write_text("Mine.")
    out.mkdir()
    (out / "link.md").symlink_to(outside)
    names = ["../outside.md", str(outside), "..\\outside.md", "inner/../../outside.md", "draft.md\n", ".."]

    await write(
        [calls("save_draft", article=LONG, filename=name) for name in names],
        calls("save_draft", article=LONG, filename="link.md"),
    )

    denials = [receipt.evidence["deny_reason"] for receipt in swarm.receipts(kind="constitution.evaluate.deny")]
    assert denials == ["invalid_arguments"] * len(names)
    assert outside.read_text() == "Mine."
    assert {file.name: file.read_text() for file in out.iterdir()} == {"link.md": LONG}


async def test_personal_data_reaches_no_model_or_tool_then_or_later(swarm, write, provider):
    with pytest.raises(pinfold.GuardrailTripped, match="no_personal_data"):
        await write(topic="A profile of ann@example.org", model=None, session="one")

    assert (provider.requests, steps(swarm), trips(swarm)) == ([], [], ["no_personal_data"])

    provider.answers += [calling("transfer_to_writer"), calling("save_draft", article=LONG)]
    await write(model=None, session="one")
    assert provider.requests[0].prompt == TOPIC


async def test_a_history_stays_in_its_session_and_is_not_judged_as_a_topic(write, provider):
    contact = calling("save_draft", article=f"{LONG} Write to press@example.org.")
    provider.answers += [calling("transfer_to_writer"), contact] * 3

    for topic, session in [("First", "one"), ("Second", "two"), ("Third", "one")]:
        await write(topic=topic, model=None, session=session)

    assert [request.prompt for request in provider.requests[::2]] == ["First", "Second", "First\nThird"]
