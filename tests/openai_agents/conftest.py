from tests.openai_agents.bank_server import bank  # noqa: F401
