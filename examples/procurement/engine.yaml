enforcement_rules:
  - name: repeated_violations
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny}
      count_threshold: 2
      time_window: 60s
      group_by: principal
    coach:
      cooldown: 1s
      guidance_template: "{agent} must bid on its own data alone, and before the deadline."
    quarantine:
      escalate_after: 1s
    evict:
      escalate_after: 10s
      require_countersign: false
    severity: high
