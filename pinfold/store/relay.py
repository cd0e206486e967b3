"""What passes between this swarm and the hosts that its agents have joined."""
