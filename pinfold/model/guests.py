"""A guest run is an agent's part in one of the user's own workflows. Pinfold never signals or stops that workflow."""

_MARK = "guest:"


def guest_execution(first_execution: str, part: str) -> str:
    """One workflow can hold several such runs, which `part` tells apart."""
    return f"{_MARK}{first_execution}:{part}"


def host_execution(execution: str) -> str | None:
    """Temporal's id of the first execution of a guest run's workflow. None for any other run."""
    return execution.removeprefix(_MARK).rpartition(":")[0] if execution.startswith(_MARK) else None
