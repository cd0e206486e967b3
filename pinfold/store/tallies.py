"""Running counts of the log's receipts."""
