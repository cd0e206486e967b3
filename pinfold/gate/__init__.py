"""One transaction per request: load the facts, call the rules, write the receipts."""
