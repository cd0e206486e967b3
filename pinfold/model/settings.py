"""Every setting and limit. Each is read from the environment as PINFOLD_<NAME>."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from pinfold.model.errors import Invalid, describe
from pinfold.model.keywords import IN_ANY_CASE
from pinfold.model.times import Duration

MIB = 1024 * 1024
# Where the parsers and frameworks underneath stop being safe.
MAX_SAFE_DEPTH = 100
# Well inside the time that a workflow gives a send.
LONGEST_FACT_TIMEOUT = timedelta(seconds=30)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PINFOLD_", env_ignore_empty=True, frozen=True)

    home: Path = Path(".pinfold")
    database_url: str | None = Field(default=None, repr=False)
    keys_dir: Path | None = None

    max_content_bytes: PositiveInt = MIB
    max_step_bytes: PositiveInt = 32 * MIB
    max_tags: PositiveInt = 64
    max_tag_bytes: PositiveInt = 256
    max_label_bytes: PositiveInt = Field(default=16_384, le=24_576)
    max_json_depth: PositiveInt = Field(default=32, le=MAX_SAFE_DEPTH)
    max_policy_bytes: PositiveInt = MIB
    max_policy_depth: PositiveInt = Field(default=64, le=MAX_SAFE_DEPTH)
    max_delegation_depth: PositiveInt = 8
    max_envelope_depth: PositiveInt = 32
    max_receipt_bytes: int = Field(default=65_535, ge=16_384, le=65_535)

    tool_timeout: Duration = timedelta(minutes=5)
    tool_attempts: PositiveInt = 3
    fact_timeout: Duration = Field(default=timedelta(seconds=5), gt=timedelta(0), le=LONGEST_FACT_TIMEOUT)
    model_timeout: Duration = timedelta(minutes=10)
    model_attempts: PositiveInt = 5
    max_turns: PositiveInt = 10
    heartbeat_timeout: Duration = timedelta(seconds=15)
    resume_timeout: Duration = Field(default=timedelta(seconds=30), gt=timedelta(0))
    reconcile_interval: Duration = timedelta(seconds=10)
    event_retention: Duration = timedelta(days=1)

    request_freshness: Duration = Field(default=timedelta(minutes=1), gt=timedelta(0))
    max_requests_per_second: PositiveInt = 50
    max_denials_per_second: int = Field(default=50, ge=10)
    max_backlog: PositiveInt = 200
    encrypt_payloads: bool = False

    log_format: Annotated[Literal["text", "json"], IN_ANY_CASE] = "text"
    tracing: bool = False
    console_url: str | None = Field(default=None, pattern=r"(?i)^https?://[a-z0-9.:\[\]-]+/?$")
    login_lifetime: Duration = Field(default=timedelta(hours=12), gt=timedelta(0))

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """The environment's settings, under those `overrides` that are not None."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            raise Invalid(f"a setting is not valid: {describe(error)}", "Check the PINFOLD_ variables.") from None
