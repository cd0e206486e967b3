"""Thin Temporal activities: sign, ask the gate, run a tool, advance a chain. Each returns its receipts."""
