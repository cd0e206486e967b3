"""An outside agent that writes its own HTTP requests, so that a test can spoil any part of one."""

from pinfold import Capability, Envelope, Recipient, Scope
from pinfold.model import wire
from pinfold.model.capability import CapabilityCheck, CapabilityRevocation, Caveats
from pinfold.model.content import Content
from pinfold.model.documents import Author, agent_signer, fresh_id
from pinfold.model.invitations import Token
from pinfold.model.keys import PrivateKey
from pinfold.model.rotation import KeyRotation, hand_over

TO_BOB = Scope.for_action("envelope.send", recipients=["bob"])


class Vendor:
    def __init__(self, rig, http, name):
        self.rig, self.http, self.name = rig, http, name
        self.author = Author(rig.core.id, agent_signer(name), PrivateKey.generate())
        self.capability = None

    async def admitted(self, scope=TO_BOB):
        await self.ask(*self.joining(self.rig.swarm.invite(self.name, roles=["vendor"])))
        self.capability = self.rig.issue(self.name, scope, delegable=True)
        return self

    def request(self, target, body=None, time=None):
        method, sent = ("POST", body.model_dump_json().encode()) if body else ("GET", b"")
        signed = wire.authorization(self.author, method, target, sent, time or self.rig.now)
        headers = {"authorization": signed, "content-type": "application/json"}
        return self.http.build_request(method, target, content=sent, headers=headers)

    async def ask(self, target, body=None, status=200):
        answer = await self.http.send(self.request(target, body))
        assert answer.status_code == status, answer.text
        return answer.json()

    def sign(self, kind, **fields):
        return self.author.sign(kind, **{"request_id": fresh_id(), "time": self.rig.now, **fields})

    def joining(self, token):
        return wire.JOIN, wire.Joining(request=Token.parse(token).passport(self.author.key, self.rig.now))

    def sending(self, to="bob", payload="a bid", **fields):
        content = payload if isinstance(payload, Content) else Content.of(payload, "the payload")
        to = Recipient.for_agent(to) if isinstance(to, str) else to
        fields = {"recipient": to, "payload_digest": content.digest, "automatic": "capability" not in fields, **fields}
        return wire.ENVELOPES, wire.Sending(request=self.sign(Envelope, **fields), content=wire.Packed.of(content))

    def narrowing(self, parent=None, to=None):
        fields = {
            "subject": to or self.name,
            "scope": TO_BOB,
            "caveats": Caveats(),
            "parent": parent or self.capability,
        }
        return wire.CAPABILITIES, wire.Narrowing(request=self.sign(Capability, **fields))

    def checking(self, capability=None, **fields):
        check = self.sign(CapabilityCheck, capability=capability or self.capability, action="envelope.send", **fields)
        return wire.CHECKS, wire.Checking(request=check)

    def revoking(self, capability=None):
        revocation = self.sign(CapabilityRevocation, capability=capability or self.capability)
        return wire.REVOCATIONS, wire.Revoking(request=revocation)

    def rotating(self, whose=None):
        succession = hand_over(whose or self.author, PrivateKey.generate(), self.rig.now)
        return wire.ROTATIONS, wire.Rotating(request=self.sign(KeyRotation, succession=succession))

    def acknowledging(self, *ids):
        return wire.ACKNOWLEDGEMENTS, wire.Acknowledging(ids=ids)

    def every_request(self):
        """One for each route but joining. Each can be made after those before it."""
        reading = [(wire.CAPABILITIES, None), (wire.INBOX, None), (wire.RECEIPTS, None)]
        changing = [self.sending(), self.narrowing(), self.checking(), self.acknowledging("0" * 64), self.revoking()]
        return [*reading, *changing, self.rotating()]

    async def mail(self, query=""):
        return [each["heading"] for each in (await self.ask(wire.INBOX + query))["mail"]]
