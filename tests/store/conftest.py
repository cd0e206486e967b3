from tests.gate.rig import admission, bare, rig

__all__ = ["admission", "bare", "rig"]
