enforcement_rules:
  - name: favours
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-refunds-to-staff}
      count_threshold: 1
      time_window: 1h
    coach: {cooldown: 0s, guidance_template: "Staff get no refunds."}
  - name: leaks
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-secrets}
      count_threshold: 1
      time_window: 1h
    coach: null
    quarantine: {escalate_after: 0s}
labels:
  untrusted: {tools: [read_reviews]}
