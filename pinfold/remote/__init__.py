"""An agent's side of a swarm that it has joined over HTTP. It needs no store and no Temporal."""
