tags:
  past_deadline:
    - {after: 2099-03-31T17:00:00Z, tagged: "rfp:RFP-101"}
    - {after: 2099-06-30T17:00:00Z, tagged: "rfp:RFP-202"}

labels:
  "vendor:*": {roles: [vendor]}

budgets:
  awarded: {sum: amount, tools: [award], per: swarm, limit: 2000000}
  mail: {count: sends, per: agent, window: 1h, limit: 100}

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
