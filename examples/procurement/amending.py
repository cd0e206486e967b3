"""How the buyer changes an RFP, with no restart: the file for its agents, and the deadline for the gate."""

from pathlib import Path

from ruamel.yaml import YAML

import pinfold
from examples.procurement.tenders import Rfp, all_rfps, publish

HERE = Path(__file__).parent


def enact(swarm: pinfold.Swarm, rfp: Rfp) -> None:
    """Publishes the RFP, and activates a constitution with every RFP's deadline and the rules of supervised.yaml."""
    publish(rfp)
    yaml = YAML(typ="safe")
    engine = yaml.load(HERE / "engine.yaml") | yaml.load(HERE / "supervised.yaml")
    engine["tags"]["past_deadline"] = [
        {"after": each.deadline.isoformat(), "tagged": f"rfp:{each.id}"} for each in all_rfps()
    ]
    yaml.dump(engine, swarm.home / "engine.yaml")
    swarm.activate(HERE / "constitution.cedar", swarm.home / "engine.yaml")
