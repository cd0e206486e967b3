"""What happens when a host's log contradicts the checkpoint that is kept from it."""

import logging
import shlex
from pathlib import Path

from pinfold.model.errors import PinfoldError
from pinfold.model.files import write

logger = logging.getLogger("pinfold.remote")


class LogForked(PinfoldError):
    """The host has signed a history that does not continue the one that it signed before. Do not retry."""


class Alarm:
    """It is raised on disk, so it stops every process that shares the folder, and outlasts them."""

    def __init__(self, folder: Path, agent: str) -> None:
        self._folder = folder
        self._agent = agent
        self._file = folder / "FORKED.txt"

    @property
    def error(self) -> LogForked | None:
        try:
            message = self._file.read_text(encoding="utf-8").strip()
        except FileNotFoundError:
            return None
        return LogForked(
            message,
            f"Both signed checkpoints are in {self._folder}. Nothing is sent or received until you have heard the "
            f"host's operator and run `pinfold host dismiss --agent {shlex.quote(self._agent)}`.",
        )

    def check(self) -> None:
        if error := self.error:
            raise error

    def sound(self, message: str, kept: str, offered: str) -> None:
        """Raises `LogForked`, once the evidence is on disk."""
        write(self._folder / "kept.checkpoint", kept)
        write(self._folder / "offered.checkpoint", offered)
        write(self._file, message + "\n")
        # Logged too, since a framework or a retry loop may swallow the error.
        logger.critical("%s", self.error)
        self.check()
