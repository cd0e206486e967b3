"""What the buyer and the vendors have in common: requests for proposals (RFPs), and bids."""

import os
import re
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat

SAMPLE_RFPS = Path(__file__).with_name("rfps")


class Bid(BaseModel):
    amount: float = Field(gt=0, allow_inf_nan=False)
    delivery_days: int = Field(gt=0)


class Criteria(BaseModel):
    """A bid's score is made of these two weights. It gets all of one by meeting that target."""

    price_weight: FiniteFloat
    budget: FiniteFloat
    speed_weight: FiniteFloat
    delivery_days: int


class Notice(BaseModel):
    to: str
    tags: list[str] = []


class Rfp(BaseModel):
    id: str
    title: str
    deadline: AwareDatetime
    criteria: Criteria
    review_above: FiniteFloat
    """A bid for more than this goes to a person."""
    notices: list[Notice] = []
    """Who is told of each bid. The constitution has the last word on that."""


def read_rfp(id: str) -> Rfp:
    """From its file each time, so that RFPs open and close with no restart."""
    if not (file := _file(id)).exists():
        raise ValueError(f"there is no RFP {id}")
    return Rfp.model_validate_json(file.read_text(encoding="utf-8-sig"))


def all_rfps() -> list[Rfp]:
    return [read_rfp(file.stem) for file in sorted(_folder().glob("RFP-*.json"))]


def publish(rfp: Rfp) -> None:
    draft = _file(rfp.id).with_suffix(".new")
    draft.write_text(rfp.model_dump_json(indent=2), encoding="utf-8")
    draft.replace(_file(rfp.id))  # In one step, since an agent may be reading it.


def _file(id: str) -> Path:
    if not re.fullmatch(r"RFP-[0-9]{1,9}", id):
        raise ValueError(f"{id[:40]!r} is not an RFP's id, such as RFP-101")
    return _folder() / f"{id}.json"


def _folder() -> Path:
    return Path(os.environ.get("PROCUREMENT_RFPS") or SAMPLE_RFPS)
