"""A generated program as an agent of each kind."""

import asyncio
import json
import operator
import random
import re
import time
import uuid
from collections import Counter, defaultdict
from pkgutil import resolve_name
from typing import Annotated, TypedDict

import pinfold
from pinfold.testing import calls, hands_off
from tests.resuming.generated.programs import TOOLS, Scene, act, report, reports_in

CONSTITUTION = """
forbid (principal, action in [{actions}], resource) when {{ context.args.fate == "forbidden" }};
@id("ask") @approval("approver")
forbid (principal, action in [{actions}], resource) when {{ context.args.fate == "asked" }};
permit (principal, action, resource);
"""
_TOOL_DECORATORS = {"openai": "agents:function_tool", "graph": "langchain_core.tools:tool", "crew": "crewai.tools:tool"}
SOURCES = {
    "clock": lambda: str(time.time_ns()),
    "id": lambda: uuid.uuid4().hex,
    "coin": lambda: random.choice(["heads", "tails"]),
}


class _Acting(Scene):
    def __init__(self):
        super().__init__(pinfold.current().context)

    async def call(self, call, ref):
        return await pinfold.call(call.tool, **call.arguments(ref))

    async def send(self, send, payload):
        if send.wants_reply:
            return str((await pinfold.ask("measurer", payload)).payload)
        await pinfold.send("reader", payload)
        return "sent"

    async def pause(self, pause):
        if pause.is_durable:
            await pinfold.sleep("1s")
        else:
            await asyncio.sleep(random.uniform(0, 0.05))

    def stamp(self, label):
        return SOURCES["id"]()

    async def draw(self, draw):
        source = SOURCES[draw.source]
        return source() if draw.is_careless else await pinfold.once(source)

    async def finishing(self, race, racers):
        if race.how == "as_completed":
            for next_one in asyncio.as_completed(racers):
                yield await next_one
            return
        running = racers
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for number in sorted(each.result() for each in done):
                yield number


class Shop:
    """An app with an agent for each program, and their model."""

    def __init__(self, kind, programs, point):
        self.effects = defaultdict(list)
        """By run, each with the key of its call."""
        self.attempts = defaultdict(Counter)
        """By run, how often each call's tool did its work."""
        self.app = pinfold.App("generated")
        self._kind, self._point, self._tool_names = kind, point, []
        self._stages = {stage.name: stage for program in programs for stage in program.stages}
        self._next = {}
        """To whom a stage's agent hands off."""
        self._declare_tools(lambda function: function)
        if kind in _TOOL_DECORATORS:
            self._tools = self._declare_tools(resolve_name(_TOOL_DECORATORS[kind]), "_by_model")
        for program in programs:
            self.app.agent(getattr(self, f"_{kind}")(program), name=program.name)

        @self.app.agent
        async def reader() -> None:
            """Only ever receives mail."""

        @self.app.agent(listens=True)
        async def measurer(text: str) -> int:
            return len(text)

    @property
    def constitution(self):
        return CONSTITUTION.format(actions=", ".join(f'Yutha::Action::"tool:{name}"' for name in self._tool_names))

    def seen(self, result, context):
        """All that a finished run reports."""
        if self._kind == "openai":
            result = result.final_output
        elif self._kind == "crew":
            result = [each.raw for each in result.tasks_output]
        return reports_in(json.dumps([result, context["reports"]]))

    async def move(self, turn):
        stage = self._stages[re.search(r"You are (p\d+s\d+)", turn.instructions)[1]]
        self._point(f"inside the model of {stage.name}, turn {turn.step}")
        if turn.step < len(stage.turns):
            wanted = stage.turns[turn.step]
            return tuple(calls(f"{each.tool}_by_model", **each.arguments(SOURCES["id"]())) for each in wanted)
        if stage.name in self._next:
            return (hands_off(self._next[stage.name]),)
        return "Saw " + "".join(report(*each) for each in reports_in("".join(turn.results)).items())

    def _declare_tools(self, wrap, suffix=""):
        tools = [wrap(self._tool(name, name + suffix)) for name in TOOLS]
        for tool, options in zip(tools, ({}, {"idempotent": True}, {"read_only": True}), strict=True):
            self.app.tool(tool, **options)
        self._tool_names += [name + suffix for name in TOOLS]
        return tools

    def _tool(self, kind, name):
        async def tool(label: str, ref: str, fate: str, reads: str) -> str:
            """Does as it is told."""
            me = pinfold.current()
            self._point(f"inside {label}, before its effect")
            self.attempts[me.run][label] += 1
            try:
                leave = lambda effect: self.effects[me.run].append((me.idempotency_key, effect))  # noqa: E731
                return act(me.context, leave, kind, label, ref, fate, reads)
            finally:
                await asyncio.sleep(random.uniform(0, 0.01))
                self._point(f"inside {label}, after its effect")

        tool.__name__ = name
        return tool

    async def _play(self, stage):
        scene = _Acting()
        await scene.play(stage.block)
        return scene.reports

    async def _play_into_context(self, stage):
        pinfold.current().context["reports"][stage.name] = await self._play(stage)

    def _plain(self, program):
        async def body(task: str) -> list:
            return [await asyncio.gather(*map(self._play, row)) for row in program.rows]

        return body

    def _openai(self, program):
        """Each stage is an agent that hands off to the next. Its block is in a hook."""
        import agents

        shop, following = self, []

        class Hooks(agents.AgentHooks):
            async def on_start(self, context, agent):
                await shop._play_into_context(shop._stages[agent.name])

        for stage in reversed(program.stages):
            if following:
                self._next[stage.name] = following[0].name
            options = {"tools": self._tools, "handoffs": following, "hooks": Hooks()}
            following = [agents.Agent(stage.name, instructions=f"You are {stage.name}.", **options)]
        return following[0]

    def _graph(self, program):
        """Each stage is a node that invokes a prebuilt agent, and then a node with its block."""
        from langchain.agents import create_agent
        from langchain.agents.middleware import ToolErrorMiddleware
        from langchain_openai import ChatOpenAI
        from langgraph.graph import START, StateGraph

        class State(TypedDict, total=False):
            task: str
            reports: Annotated[list, operator.add]

        model = ChatOpenAI(model="gpt-4o", api_key="never used")

        def talking(stage):
            talker = create_agent(
                model,
                self._tools,
                system_prompt=f"You are {stage.name}.",
                middleware=[ToolErrorMiddleware(lambda error, _: str(error))],
                name=stage.name,
            )

            async def talk(state):
                return {"reports": [(await talker.ainvoke({"messages": [state["task"]]}))["messages"][-1].text]}

            return talk

        def playing(stage):
            async def play(state):
                return {"reports": [await self._play(stage)]}

            return (lambda state: asyncio.run(play(state))) if stage.is_blocking else play

        builder, before = StateGraph(State, input_schema=TypedDict("Input", {"task": str})), START
        for row in program.rows:
            for stage in row:
                builder.add_node(f"{stage.name}_talks", talking(stage)).add_edge(before, f"{stage.name}_talks")
                builder.add_node(stage.name, playing(stage)).add_edge(f"{stage.name}_talks", stage.name)
            before = [stage.name for stage in row]
        return builder.compile()

    def _crew(self, program):
        """Each stage is a task, whose callback has its block."""
        import crewai

        def task(stage, is_async):
            def callback(output):
                asyncio.run(self._play_into_context(stage))

            about = {"role": stage.name, "goal": "Work.", "backstory": f"You are {stage.name}."}
            member = crewai.Agent(**about, llm="gpt-4o", tools=self._tools)
            options = {"agent": member, "callback": callback, "async_execution": is_async}
            return crewai.Task(description=f"{stage.name}: {{input}}", expected_output="Reports.", **options)

        tasks = [task(stage, len(row) > 1) for row in program.rows for stage in row]
        return crewai.Crew(agents=[each.agent for each in tasks], tasks=tasks)
