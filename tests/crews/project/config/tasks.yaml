research:
  description: Research {topic} for {reader}.
  expected_output: Notes.
  agent: researcher
report:
  description: Report on {topic}.
  expected_output: A report.
  agent: writer
  context: [research]
