researcher:
  role: >
    {topic} Researcher
  goal: Learn about {topic}.
  backstory: Curious.
  llm: gpt-4o
writer:
  role: Writer
  goal: Write about {topic}.
  backstory: Terse.
  llm: gpt-4o
