enforcement_rules:
  - name: keeps_trying
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny}
      count_threshold: 3
      time_window: 10m
      group_by: on_behalf_of
    quarantine:
      escalate_after: 2s  # Time to tell the customer why.
      expires_after: 1h
