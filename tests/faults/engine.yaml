budgets:
  cash: {sum: amount, tools: [pay_openai, pay_graph, pay_crew, pay_plain], per: end_user, limit: 100}
enforcement_rules:
  - name: leaks
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-leaks}
      count_threshold: 1
      time_window: 1h
    coach: {cooldown: 1s, guidance_template: Stop.}
    quarantine: {escalate_after: 1s}
    evict: {escalate_after: 1s, require_countersign: false}
