"""What the examples share, told with a small app."""

import asyncio
import json
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import pinfold
from examples.story import tell
from pinfold.testing import ScriptedModel


@pytest.fixture
def told(monkeypatch, tmp_path):
    async def clerk():
        pass

    async def plot(story, client):
        return Counter(client.swarm.receipt_counts())

    def told(expected, *arguments, sequel=None):
        monkeypatch.setattr(sys, "argv", ["example", *arguments])
        with pytest.raises(SystemExit) as exit:
            tell(pinfold.App("small", [clerk]), ScriptedModel({}), plot, expected, sequel)
        return exit.value.code

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return told


def test_a_count_that_differs_is_shown_and_fails_the_story(told, capsys):
    assert told({"agent.register": 2}, "--json") == 1

    lines = capsys.readouterr().out.splitlines()
    assert ["agent.register", "2", "1", "MISMATCH"] in map(str.split, lines)
    assert json.loads(lines[-1])["counts"]["agent.register"] == 1


def test_a_check_after_the_table_fails_the_story_too(told, capsys):
    async def sequel(story, client):
        story.check("Awards", ["early"], [])
        return client

    assert told({"agent.register": 1}, sequel=sequel) == 1
    assert "MISMATCH: expected []" in capsys.readouterr().out.split("All counts match.")[1]


def test_keep_stays_up_until_it_is_interrupted(told, capsys):
    interrupted = []

    def interrupt():
        interrupted.append(capsys.readouterr().out)
        os.kill(os.getpid(), signal.SIGINT)

    async def sequel(story, client):
        asyncio.get_running_loop().call_soon(interrupt)
        return client

    assert told({"agent.register": 1}, "--keep", sequel=sequel) == 0
    assert "The Temporal UI is at http://" in interrupted[0]


def test_a_model_cannot_be_named_without_a_key(told, capsys):
    assert told({}, "--model", "some-model") == 2
    assert "--model needs OPENAI_API_KEY" in capsys.readouterr().err


def test_the_examples_use_only_the_public_api():
    code = "".join(file.read_text(encoding="utf-8") for file in Path(__file__).parents[2].glob("examples/**/*.py"))

    assert set(re.findall(r"(?m)^\s*(?:from|import) (pinfold\S*)", code)) == {"pinfold", "pinfold.testing"}
    assert set(re.findall(r"\bpinfold\.(\w+)", code)) <= {*pinfold.__all__, "testing"}
