from pinfold.model.content import Content
from pinfold.model.tags import Attestation


def has(tag):
    return f'context.tags.contains("{tag}")'


def govern(rig, policy, tags, rules=""):
    rig.write(policy, rules)
    with (rig.folder / "engine.yaml").open("a") as engine:
        engine.write(f"tags: {tags}\n")
    rig.swarm.activate(rig.folder / "constitution.cedar", rig.folder / "engine.yaml")


def attest(rig, agent, payload="brief", tag="verified", step=None, **fields):
    content = Content.of(payload, "the content")
    return rig.core.actor(agent).submit(Attestation, step, content, tag=tag, payload_digest=content.digest, **fields)
