"""Python's threads are patched only once an agent's code runs in a process that has LangGraph or CrewAI."""

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, concurrent.futures, importlib, sys, threading
import pinfold

def functions():
    return vars(threading.Thread)["start"], vars(concurrent.futures.ThreadPoolExecutor)["submit"]

def agent_on_a_pool() -> str:
    with concurrent.futures.ThreadPoolExecutor() as pool:
        try:
            return pool.submit(pinfold.current).result().agent
        except pinfold.Invalid:
            return "nobody"

async def clerk(): ...

async def main(swarm):
    apply(core_of(swarm), app, app.catalog())
    await swarm.agent("clerk").send("clerk", "hello")
    print(functions() == native)
    print(await swarm.agent("clerk").call(agent_on_a_pool), functions() == native)

native = functions()
importlib.import_module(sys.argv[1])
from pinfold.swarm.apply import apply
from pinfold.swarm.swarm import core_of
app = pinfold.App("desk", [clerk], tools=[agent_on_a_pool], constitution="rules.cedar")
with pinfold.Swarm.create() as swarm:
    asyncio.run(main(swarm))
"""


@pytest.mark.parametrize(
    ("module", "in_a_tool"), [("json", "nobody True"), ("langgraph.pregel", "clerk False"), ("crewai", "clerk False")]
)
def test_loading_an_app_patches_no_thread_and_running_a_tool_does_if_it_must(module, in_a_tool, tmp_path):
    (tmp_path / "rules.cedar").write_text("permit (principal, action, resource);")

    done = subprocess.run([sys.executable, "-c", SCRIPT, module], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout.splitlines() == ["True", in_a_tool], done.stderr


def test_a_framework_that_is_loaded_after_an_agent_has_acted_is_followed_at_once():
    script = """
import threading
from pinfold.app import strays
native = threading.Thread.start
strays.patch_threads_if_needed()
assert threading.Thread.start is native
import pinfold.adapters.langgraph
assert threading.Thread.start is not native
"""
    subprocess.run([sys.executable, "-c", script], check=True)
