"""Which of an app's crews and crew members have a passport."""

from collections.abc import Mapping, Sequence

from crewai import Agent, Crew
from crewai.agents.agent_builder.base_agent import BaseAgent

from pinfold.adapters.crewai.deploys import first_labels
from pinfold.adapters.crewai.sources import Subject, agents_of, name_of
from pinfold.app.acting import Acting
from pinfold.app.stand_in import StandIn
from pinfold.app.stepping import Stepping
from pinfold.model.errors import Invalid


class Roster:
    def __init__(self, members: Mapping[str, Subject], listed: Sequence[Subject], model: str | StandIn | None) -> None:
        self.model = model
        """What replaces every agent's own."""
        crews = [subject for subject in listed if isinstance(subject, Crew)]
        in_crews = {id(agent): agent for crew in crews for agent in agents_of(crew)}
        self._known: list[BaseAgent | Crew] = [*listed, *in_crews.values()]
        self._passports: dict[int, str] = {}
        for name, subject in members.items():
            if (first := self._passports.setdefault(id(subject), name)) != name:
                raise Invalid(f"{first!r} and {name!r} are one and the same crew", "Declare it once.")
        without_passport = {agent.key for agent in in_crews.values() if id(agent) not in self._passports}
        for name, subject in members.items():
            if isinstance(subject, Agent) and id(subject) not in in_crews and subject.key in without_passport:
                raise Invalid(
                    f"{name!r} is from another copy of the crew, so the one in the app would not use its passport",
                    "Give `App` and `app.member` the same object.",
                )
        self._keys = {known.key for known in self._known}
        self._keys_without_passport = list(
            dict.fromkeys(known.key for known in self._known if id(known) not in self._passports)
        )

    def label_of(self, subject: Subject, now: Stepping) -> str | None:
        """What a run knows one of the app's crews or agents by, however a deploy rewords it.

        None for one that code has built or changed, since its wording may hold data.
        """
        if (key := subject.key) not in self._keys:
            return None
        if passport := self.passport_of(subject):
            return passport
        keys = self._keys_without_passport
        return first_labels(now, "crews without a passport", keys)[keys.index(key)] if key in keys else None

    def passport_of(self, subject: BaseAgent | Crew) -> str | None:
        """A copy that code has made, as `kickoff_for_each` does, is known by its definition."""
        if any(subject is known for known in self._known):
            return self._passports.get(id(subject))
        passports = {self._passports.get(id(known)) for known in self._known if known.key == subject.key}
        if len(passports) > 1:
            raise Invalid(
                f"{name_of(subject) or 'the crew'} is defined just like several of the app's, whose passports differ",
                "Kick off the object that the app lists.",
            )
        return next(iter(passports), None)


def roster_of(now: Acting) -> Roster:
    """Empty outside a run, where there is no app."""
    adapters = now.catalog.adapters if now.catalog else []
    rosters = (vars(adapter).get("roster") for adapter in adapters)
    return next((each for each in rosters if isinstance(each, Roster)), None) or Roster({}, [], None)
