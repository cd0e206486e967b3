from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import pinfold


def draft(state):
    with Path("drafts").open("a") as file:
        file.write("drafted\n")
    return {}


def review(state):
    answer = interrupt("Pay \x1b[31mnow?")
    return {"messages": [("assistant", f"paid {answer['amount']}")]}


payer = StateGraph(MessagesState).add_sequence([draft, review]).add_edge(START, "draft").compile(name="payer")
app = pinfold.App("approvals", [payer])

if __name__ == "__main__":
    print(pinfold.run(app, payer, "INV-1")["messages"][-1].content)
