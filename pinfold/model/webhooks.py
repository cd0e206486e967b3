"""The `webhooks` of `engine.yaml`."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, HttpUrl, field_validator

from pinfold.model.base import Frozen, Name

Topic = Literal["approvals", "unknown_outcomes", "enforcement"]


def _keyword(typed: Any) -> Any:
    return typed.strip().lower() if isinstance(typed, str) else typed


class Webhook(Frozen):
    url: HttpUrl
    topics: tuple[Annotated[Topic, BeforeValidator(_keyword)], ...] = Field(default=get_args(Topic), min_length=1)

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
