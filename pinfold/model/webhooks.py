"""The `webhooks` of `engine.yaml`."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, HttpUrl, field_validator

from pinfold.model.base import Frozen, Name
from pinfold.model.keywords import IN_ANY_CASE

Topic = Literal["approvals", "unknown_outcomes", "enforcement"]


class Webhook(Frozen):
    url: HttpUrl
    topics: tuple[Annotated[Topic, IN_ANY_CASE], ...] = Field(default=get_args(Topic), min_length=1)

    @field_validator("url")
    @classmethod
    def _without_password(cls, url: HttpUrl) -> HttpUrl:
        if url.username or url.password:
            raise ValueError("a password would be kept in the constitution for ever; check the signature instead")
        return url

    @field_validator("topics", mode="before")
    @classmethod
    def _one_or_several(cls, typed: Any) -> Any:
        return typed.split(",") if isinstance(typed, str) else typed


WebhookRules = dict[Name, Webhook]
