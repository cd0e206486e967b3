enforcement_rules:
  - name: unverified_claims
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny}
      count_threshold: 2
      time_window: 60s
      group_by: principal
    coach:
      cooldown: 1s
      guidance_template: "{agent} must not publish a claim until its citations are verified."
    quarantine:
      escalate_after: 1s
    evict:
      escalate_after: 10s
      require_countersign: false
    severity: high
