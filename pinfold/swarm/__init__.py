"""A swarm as a program holds it: its keys, its operator and its agents. None of this needs Temporal."""
