"""Three CrewAI vendors bid to a LangGraph buyer, under one constitution. One vendor leaks data and is evicted."""
