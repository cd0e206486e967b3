tags:
  verified_citations: {attested_by: checker, quorum: 2}

enforcement_rules:
  - name: false_claims
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-publish-without-verified-citations}
      count_threshold: 4
      time_window: 10m
    coach:
      cooldown: 0s
      guidance_template: "{agent} must publish only the very text that two checkers have signed."
    quarantine: {escalate_after: 1m, expires_after: 1h}
    severity: high
