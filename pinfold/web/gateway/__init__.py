"""The HTTP gateway, through which agents on other parties' machines reach the gate."""
