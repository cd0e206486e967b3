"""A plain agent's input and result keep their types, with an annotation or without."""

from dataclasses import dataclass
from decimal import Decimal
from ipaddress import IPv4Network

import pytest
from pydantic import BaseModel

import pinfold
from tests.runs.support import PERMIT


@dataclass
class Line:
    amount: Decimal


class Site(BaseModel):
    network: IPv4Network


async def loose(order):
    return {"twice": order["amount"] * 2, "lines": order["lines"]}


async def as_dict(line: dict) -> str:
    return repr(line)


async def as_site(site: Site) -> Site:
    return site


async def deploy(swarm):
    await swarm.deploy(pinfold.App("shop", [loose, as_dict, as_site]))
    swarm.govern(PERMIT)


async def test_values_that_no_annotation_describes_keep_their_types(swarm):
    await deploy(swarm)
    order = {"amount": Decimal(150), "lines": (Line(Decimal(1)), {2})}

    assert repr(await swarm.run(loose, order)) == repr(await loose(order))
    assert await swarm.run(as_dict, {"amount": Decimal(1)}) == "{'amount': Decimal('1')}"


async def test_an_annotation_reads_the_json_of_what_does_not_fit_or_cannot_be_carried(swarm):
    await deploy(swarm)
    site = Site(network="192.0.2.0/24")

    assert await swarm.run(as_dict, Line(Decimal(1))) == "{'amount': '1'}"
    assert await swarm.run(as_site, site) == site
    with pytest.raises(pinfold.Invalid, match="the input cannot be stored: it holds a IPv4Network"):
        await swarm.run(loose, {"amount": 1, "lines": site})
