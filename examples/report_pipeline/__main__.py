"""Runs the pipeline once on a topic. Its swarm is kept from one run to the next, since the sessions are in it."""

import argparse
import asyncio
import os
from pathlib import Path
from typing import Any

import pinfold
from examples.report_pipeline.app import Places, app, triage
from examples.report_pipeline.script import SCRIPT
from examples.report_pipeline.traces import trace_to
from examples.story import Story

STEPS = {"envelope.send": "hands off to {to}", "tool.call": "calls {tool}", "guardrail.trip": "trips {guardrail}"}


async def report_pipeline(story: Story) -> None:
    options = story.options
    places = Places(sources=options.sources.resolve(), web=options.web, out=options.out.resolve())
    with own_swarm() as swarm:
        trace_to(traces := swarm.home / "traces.jsonl")
        async with pinfold.up(app, swarm=swarm, model=story.model(SCRIPT)) as client:
            story.phase(f"One run, in the session {options.session}")
            run = await client.start(triage, options.topic, session=options.session, context=places)
            try:
                result = await showing_steps(story, swarm, run)
            except pinfold.PinfoldError as error:
                story.fail(error)
            else:
                story.phase(f"The article, as saved in {options.out}")
                for line in result.final_output.splitlines():
                    story.say(line, "")
                story.say(f"Trace id: {result.trace_id} (in {traces})", "\n")
            story.say(f"Workflow id: {run.id}", "")
            await story.end(client, swarm.receipt_counts(run=run.run_id))


async def showing_steps(story: Story, swarm: pinfold.Swarm, run: pinfold.RunHandle) -> Any:
    """Waits for the run's result, and shows its receipts as they appear."""
    result, shown = asyncio.create_task(run.result()), set()
    while not result.done():
        await asyncio.wait([result], timeout=0.1)
        for receipt in swarm.receipts(run=run.run_id):
            if receipt.kind in STEPS and receipt.id not in shown:
                shown.add(receipt.id)
                story.say(f"{receipt.agent} {STEPS[receipt.kind].format(**receipt.evidence)}")
    return result.result()


def own_swarm() -> pinfold.Swarm:
    home = os.environ.get("PINFOLD_HOME") or Path(__file__).with_name(".pinfold")
    try:
        swarm = pinfold.Swarm.open(home)
    except pinfold.Invalid:
        return pinfold.Swarm.create(home)
    if any(agent.app != app.name for agent in swarm.agents()):
        swarm.close()
        raise pinfold.Invalid(f"the swarm in {home} has other agents, whose rules would change", "Unset PINFOLD_HOME.")
    return swarm


if __name__ == "__main__":
    parser, usual = argparse.ArgumentParser(prog="python -m examples.report_pipeline"), Places()
    parser.add_argument("topic")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--sources", type=Path, default=usual.sources, metavar="DIR", help="Markdown and text to search")
    where.add_argument("--web", metavar="URL", help="search with this SearXNG server instead")
    parser.add_argument("--session", default="pipeline-cli", metavar="NAME", help="runs of one name share a history")
    parser.add_argument("--out", type=Path, default=usual.out, metavar="DIR", help="where the article is saved")
    story = Story(parser)
    if not story.options.topic.strip():
        parser.error("the topic is empty")
    if not story.options.sources.is_dir():
        parser.error(f"--sources: {story.options.sources} is not a folder")
    if story.options.out.exists() and not story.options.out.is_dir():
        parser.error(f"--out: {story.options.out} is not a folder")
    if story.options.web and not story.options.web.startswith(("http://", "https://")):
        parser.error("--web takes an http or https URL")
    story.exit(report_pipeline(story))
