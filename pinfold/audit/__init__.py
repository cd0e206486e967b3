"""The log's tree, its checkpoints, and the verifier of bundles. It imports only the model."""
