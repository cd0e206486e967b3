"""What CrewAI would send home or ask at the terminal, unless told not to."""

import os

from crewai.events.listeners.tracing.utils import should_enable_tracing


def opt_out() -> None:
    """CrewAI reads these at each use, so it is not too late once a crew has been built."""
    os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("CREWAI_DISABLE_VERSION_CHECK", "true")
    # Left unset, it traces a project's first run and asks whether to upload it. `Crew(tracing=True)` still wins.
    if not should_enable_tracing():
        os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")
