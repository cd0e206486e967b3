enforcement_rules:
  - name: leaks
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-secrets}
      count_threshold: 1
      time_window: 1h
    coach: {cooldown: 1s, guidance_template: "Keep secrets."}
    quarantine: {escalate_after: 1s}
    evict: {escalate_after: 10s, require_countersign: false}
  - name: spam
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-spam}
      count_threshold: 1
      time_window: 1h
    coach: {cooldown: 1s, guidance_template: "Send less."}
    quarantine: {escalate_after: 1s}
