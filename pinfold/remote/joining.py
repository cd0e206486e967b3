"""Taking up an invitation."""

from pathlib import Path

from pinfold.audit.checkpoints import log_key
from pinfold.model import files
from pinfold.model.errors import Invalid
from pinfold.model.identity import Passport
from pinfold.model.invitations import Token
from pinfold.model.settings import Settings
from pinfold.remote import folders
from pinfold.remote.connection import checked_url, read_authorities
from pinfold.remote.folders import Folder, Membership
from pinfold.remote.link import Link


def enter(settings: Settings, url: str, typed_token: str, ca: Path | None, allow_http: bool) -> Link:
    """An agent counts as joined only once the log, under the token's key, shows it with the key that was made here.

    The same token again only changes the address and the authorities. A new one from the same host readmits.
    """
    url, token = checked_url(url, allow_http), Token.parse(typed_token)
    folder = Folder(settings.home, token.agent)
    membership = Membership(
        name=token.agent,
        swarm=token.swarm,
        url=url,
        invitation=token.invitation,
        log_key=str(log_key(token.swarm, token.log_key)),
        authorities=ca and read_authorities(ca),
    )
    try:
        folder.make()
    except OSError as error:
        raise Invalid(f"cannot make the folder {folder.path}: {error.strerror}") from None
    with folder.locked("key"):
        earlier = folders.read(folder.membership_file, Membership) if folder.membership_file.exists() else None
        if earlier and earlier.swarm != token.swarm:
            raise Invalid(
                f"an agent named {token.agent} has already joined another swarm from here, at {earlier.url}",
                "Ask for an invitation under another name, or join from another folder.",
            )
        if earlier:
            membership = membership.model_copy(update={"log_key": earlier.log_key})
        link = Link(settings, folder, membership)
        try:
            if earlier and earlier.invitation == token.invitation:
                link.sync()
            else:
                _admit(link, token, folder.next_key_file if earlier else folder.key_file)
            files.write(folder.membership_file, membership.model_dump_json(indent=2) + "\n")
        except BaseException:
            link.close()
            raise
    return link


def _admit(link: Link, token: Token, key_file: Path) -> None:
    key = folders.read_or_make_key(key_file)
    link.put(Passport, lambda _: token.passport(key, link.now()), key=key).or_raise()
    link.sync()
    if link.archive.agent_key() != key.public_key:
        raise Invalid(f"{link.url} says that it admitted {link.name}, but its log does not show that with our key")
