"""`pinfold run` shows a model's text while the model is still speaking."""

from pinfold.cli.output import Output
from tests.cli.harness import write
from tests.provider import Broken, Held, calling
from tests.runs.support import PERMIT

APP = """
from agents import Agent, function_tool
import pinfold

@function_tool
def look() -> str:
    return "found"

app = pinfold.App("talk", [Agent(name="talker", tools=[look])])
"""


def test_text_is_shown_in_its_place_among_the_receipts_and_a_retry_is_marked(cli, spawn, provider, temporal):
    cli("init", "--bare")
    write("app.py", APP)
    write("constitution.cedar", PERMIT)
    held = Held("Here it is, at last.", after=2)
    provider.answers += [calling("look"), Broken("This is cut off here.", after=2), held]

    process = spawn("run", "talker", "Find it.")
    process.until(lambda: "talker | Here it" in process.err)
    assert "at last" not in process.err
    held.release()
    result = process.finish()

    assert (result.code, result.out) == (0, "Here it is, at last.\n")
    marks = ["tool.result", "is asked again", "  talker | Here it is, at last.\n", "run.finish"]
    assert sorted(marks, key=result.err.index) == marks


def test_a_models_text_can_neither_drive_the_terminal_nor_pass_for_a_receipt(capsys):
    out = Output(as_json=False)
    for words in ("one\x1b[2J", " two\r\n  10:00:00  tool.call\n", "\nthree\r"):
        out.quote("a | ", words)
    out.quote("b | ", "four")
    out.note("done")

    lines = ["a | one\\x1b[2J two", "a |   10:00:00  tool.call", "a | ", "a | three\\r", "b | four", "done"]
    assert capsys.readouterr().err.splitlines() == lines
