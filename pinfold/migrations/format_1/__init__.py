"""Carries over the runs that were open, or had failed, under format 1.

Format 1 ran plain and OpenAI agents as workflow code, so their steps are in Temporal's history. Graphs and crews had a
journal of another shape. A run is carried over in three moves:

1. `history` reads its history, and `journal` writes that and the run's effects to its journal, in one transaction.
2. `workflows` has its workflow continue as new, on today's code. A failed run gets a new workflow from `retry`, for
   which `failure` finds the step that failed.
3. Old ids cannot be turned into today's, since both are hashes. So `answers` looks each step up when the agent comes to
   it again, and the engine journals the answer like any other.
"""
