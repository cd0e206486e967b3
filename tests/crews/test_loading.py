"""What is refused when an app loads, and what is switched off."""

import os
import subprocess
import sys
import textwrap

import pytest
from crewai import LLM, Agent
from crewai.agents.agent_executor import AgentExecutor
from crewai.tools import BaseTool, tool

import pinfold
from tests.crews.project.crew import Newsroom, Search
from tests.crews.support import agent, crew_of, desk, task
from tests.crews.test_nesting import Pipeline


class OwnLoop(AgentExecutor):
    pass


class OwnRun(BaseTool):
    name: str = "Own Run"
    description: str = "Parses its own arguments."

    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)

    def _run(self):
        return ""


def with_agent(**options):
    return crew_of(task(agent("Clerk", **options)))


def setting(owner, field):
    """As an attribute, since building the real thing would reach for an embedder or a server."""
    crew = crew_of(task(agent("Clerk"), name="file"), name="desk")
    vars({"crew": crew, "agent": crew.agents[0], "task": crew.tasks[0]}[owner])[field] = ["something"]
    return crew


@pytest.mark.parametrize(
    ("owner", "named", "fields"),
    [
        ("crew", "desk", "memory knowledge knowledge_sources skills artifacts checkpoint"),
        ("agent", "Clerk", "memory knowledge knowledge_sources skills artifacts checkpoint allow_code_execution"),
        ("agent", "Clerk", "multimodal mcps apps a2a reasoning planning planning_config"),
        ("task", "file", "input_files artifact"),
    ],
)
def test_a_feature_that_cannot_be_governed_is_refused_with_a_way_out(owner, named, fields):
    for field in fields.split():
        crew = setting(owner, field)
        assert field in type({"crew": crew, "agent": crew.agents[0], "task": crew.tasks[0]}[owner]).model_fields
        with pytest.raises(pinfold.Invalid, match=f"the {owner} '{named}' has `{field}`") as refusal:
            pinfold.App("desk", [crew]).catalog()
        assert refusal.value.advice


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Pipeline, "Pipeline is a CrewAI Flow"),
        (lambda: Pipeline, "Pipeline is a CrewAI Flow"),
        (lambda: task(agent("Clerk")), "a Task cannot be an agent"),
        (lambda: with_agent(executor_class=OwnLoop), "the agent 'Clerk' has a loop of its own"),
        (
            lambda: with_agent(llm=LLM("gpt-4o", builtin_tools=["web_search"])),
            "the llm of the agent 'Clerk' has `builtin_tools`",
        ),
        (lambda: crew_of(task(agent("Clerk", OwnRun()))), "the tool own_run overrides `run`"),
    ],
)
def test_other_refusals(source, message):
    with pytest.raises(pinfold.Invalid, match=message):
        pinfold.App("desk", [source()]).catalog()


def test_a_member_is_found_by_its_role_or_its_method():
    app = pinfold.App("news", [Newsroom])
    assert app.member(Newsroom, "researcher") is app.member(Newsroom, "{topic} Researcher", name="researcher")
    assert list(app.catalog().members) == ["Newsroom", "researcher"]
    with pytest.raises(pinfold.Invalid, match=r"no member with the role 'Writre'\. Did you mean"):
        app.member(Newsroom, "Writre")


def test_a_passport_that_the_crew_would_never_use_is_refused():
    app = pinfold.App("news", [Newsroom().crew()])
    app.member(Newsroom(), "writer")

    with pytest.raises(pinfold.Invalid, match="'Writer' is from another copy of the crew"):
        app.catalog()


def test_instances_of_one_tool_are_one_tool_and_namesakes_are_refused():
    app = pinfold.App("news", [Newsroom])
    app.tool(Search(shelf="any"), idempotent=True)
    assert [(record.name, record.idempotent) for record in app.catalog().records()] == [("search_the_shelf", True)]

    @tool
    def search_the_shelf(query: str) -> str:
        """Another."""

    app.tool(search_the_shelf)
    with pytest.raises(pinfold.Invalid, match="two different tools named 'search_the_shelf'"):
        app.catalog()


def test_an_override_of_what_crewai_no_longer_has_is_refused(monkeypatch):
    desk().catalog()
    for name in [name for name in sys.modules if name.startswith("pinfold.adapters.crewai")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(pinfold.adapters, "crewai")
    monkeypatch.delattr(Agent, "_check_execution_error")

    with pytest.raises(pinfold.Invalid, match=r"cannot govern crewai .*Agent has no `_check_execution_error`"):
        desk()


def test_a_first_run_sends_nothing_asks_nothing_and_writes_nothing_at_home(tmp_path):
    script = """
        import asyncio, os, pathlib, sys
        reached = []

        def watch(event, arguments):
            if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
                reached.append(arguments[0])
                raise OSError("this test has no network")

        sys.addaudithook(watch)
        from crewai import Agent, Crew, Task
        from crewai.telemetry import Telemetry
        clerk = Agent(role="Clerk", goal="Help.", backstory="Works here.", llm="gpt-4o")
        crew = Crew(agents=[clerk], tasks=[Task(description="Hi", expected_output="Hi", agent=clerk)], verbose=True)
        assert Telemetry()._should_execute_telemetry()

        def at_home():
            return {file: file.stat().st_mtime_ns for file in pathlib.Path.home().rglob("*") if file.is_file()}

        before = at_home()
        import pinfold
        from pinfold.testing import ScriptedModel, TestSwarm

        async def main():
            async with TestSwarm.running(pathlib.Path("swarm").absolute()) as swarm:
                await swarm.deploy(pinfold.App("desk", [crew]), model=ScriptedModel({"Clerk": ["Hello."]}))
                swarm.govern("permit (principal, action, resource);")
                assert (await swarm.run(crew)).raw == "Hello."

        asyncio.run(main())
        assert not Telemetry()._should_execute_telemetry()
        Telemetry().provider.force_flush()
        assert reached == [], reached
        assert at_home() == before, at_home().keys() - before.keys()
    """
    (home := tmp_path / "home").mkdir()
    unset = ("CREWAI_", "OTEL_", "XDG_", "CI", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(unset)}

    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        cwd=tmp_path,
        env={**environment, "HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert "trac" not in done.stdout.lower()
