"""A project laid out as `crewai create crew` does it."""

from crewai import Agent, Crew, Task
from crewai.project import CrewBase, after_kickoff, agent, before_kickoff, crew, task
from crewai.tools import BaseTool


class Search(BaseTool):
    name: str = "Search the Shelf"
    description: str = "Finds a book."
    shelf: str

    def _run(self, query: str) -> str:
        return f"{query} is on the {self.shelf} shelf"


@CrewBase
class Newsroom:
    @before_kickoff
    def add_reader(self, inputs):
        return {**inputs, "reader": "children"}

    @after_kickoff
    def sign(self, output):
        output.raw += " (signed)"
        return output

    @agent
    def researcher(self) -> Agent:
        return Agent(config=self.agents_config["researcher"], tools=[Search(shelf="top")])

    @agent
    def writer(self) -> Agent:
        return Agent(config=self.agents_config["writer"], tools=[Search(shelf="bottom")])

    @task
    def research(self) -> Task:
        return Task(config=self.tasks_config["research"])

    @task
    def report(self) -> Task:
        return Task(config=self.tasks_config["report"])

    @crew
    def crew(self) -> Crew:
        return Crew(agents=self.agents, tasks=self.tasks)
