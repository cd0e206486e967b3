"""One service of each version serves all the tests, so each test has customers of its own."""

import os
import signal

import pytest

import pinfold
from examples.support_desk.shop import Shop
from tests.cli.harness import environment
from tests.examples.support_desk.rig import Service, Worker, obliging, uvicorn
from tests.provider import serving


@pytest.fixture(scope="package")
def model_server():
    with serving() as server:
        yield server


@pytest.fixture
def model(model_server):
    model_server.script = obliging
    yield model_server
    model_server.reset()


def new_shop(folder, model_server):
    """Gives the customers' tokens, and the variables for a process that serves them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUPPORT_DESK_DATA", str(folder))
        tokens = Shop().create(customers=40)
    return tokens, {
        **{name: None for name in os.environ if name.startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))},
        **model_server.environment,
        "OPENAI_AGENTS_DISABLE_TRACING": "true",
        "TEMPORAL_CONFIG_FILE": os.devnull,
        "PINFOLD_HOME": folder / "swarm",
        "SUPPORT_DESK_DATA": folder,
    }


@pytest.fixture(scope="package")
def plain_service(tmp_path_factory, model_server):
    folder = tmp_path_factory.mktemp("plain")
    tokens, variables = new_shop(folder, model_server)
    with uvicorn("plain", environment(variables)) as url:
        yield Service(url, folder, tokens)


@pytest.fixture(scope="package")
def deployed(tmp_path_factory, model_server):
    folder = tmp_path_factory.mktemp("governed")
    tokens, variables = new_shop(folder, model_server)
    with pinfold.Swarm.create(folder / "swarm", database_url="", keys_dir=None) as swarm:
        worker = Worker(folder / "logs", variables)
        worker.start()
        try:
            with uvicorn("app", environment(variables)) as url:
                worker.process.ready()
                yield Service(url, folder, tokens), swarm, worker
        finally:
            if worker.process.popen.poll() is None:
                worker.process.stop(signal.SIGKILL)


@pytest.fixture
def plain(plain_service, model):
    return plain_service


@pytest.fixture
def governed(deployed, model):
    return deployed[0]


@pytest.fixture(params=["plain", "governed"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def swarm(deployed):
    return deployed[1]


@pytest.fixture
def worker(deployed):
    return deployed[2]
