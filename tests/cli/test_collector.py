"""The garbage collector is held back only while a process of Pinfold's own is loading."""

import gc

from tests.cli.harness import PERMIT_ALL, write

# A forked process would skip the end of the interpreter, which is what flushes the file.
A_WHOLE_INTERPRETER = {"PYTHONHASHSEED": 0}
APP = """
import gc
import pinfold

class Log:
    file = open("log", "w")

Log.file.write(f"{gc.get_threshold()[0]} ")
app = pinfold.App("logging")

@app.tool
def note() -> None:
    Log.file.write(f"{gc.get_threshold()[0]} {gc.get_freeze_count() > 0}")

@app.agent
async def clerk(text: str) -> None:
    await pinfold.call(note)
"""


def test_runs_have_the_usual_collector_and_an_apps_open_file_is_flushed_at_exit(cli, spawn, temporal, project):
    cli("init", "--bare")
    write("constitution.cedar", PERMIT_ALL)
    write("app.py", APP)

    assert spawn("run", "clerk", "x", env=A_WHOLE_INTERPRETER).finish().code == 0

    assert (project / "log").read_text() == f"500000 {gc.get_threshold()[0]} True"
