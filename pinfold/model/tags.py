"""The `tags` of `engine.yaml`."""

from typing import Any, Literal

from pinfold.model.base import Digest, Tag
from pinfold.model.documents import Request

TagRules = dict[str, Any]


class Attestation(Request):
    """An agent vouches that a tag is true of exactly this content."""

    type: Literal["pinfold.attestation"] = "pinfold.attestation"
    tag: Tag
    payload_digest: Digest
