# What happens to an agent that keeps breaking the rules. The stages advance while `pinfold up` is running.
# Watch them with `pinfold agent show assistant`, and end them with `pinfold agent release assistant`.
enforcement_rules:
  - name: repeated_passwords
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-passwords-in-notes}
      count_threshold: 3
      time_window: 5m
      group_by: principal
    coach:
      cooldown: 1s
      guidance_template: "{agent} must leave passwords out of its notes."
    quarantine:
      escalate_after: 10s
      expires_after: 2m
    severity: high
