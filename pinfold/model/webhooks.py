"""The `webhooks` of `engine.yaml`."""

from typing import Any

WebhookRules = dict[str, Any]
