# The enforcement rules of the later constitutions. They name the vendors' offences, so that a refused notice does not
# count against intake, and nobody is evicted without a supervisor's countersignature.
enforcement_rules:
  - name: leaks
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-cross-vendor-data-leakage}
      count_threshold: 2
      time_window: 60s
    quarantine: {escalate_after: 0s}
    evict: {escalate_after: 0s, require_countersign: true}
    severity: high

  - name: late_bids
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny, forbid_rule_id: no-post-deadline-submissions}
      count_threshold: 2
      time_window: 60s
    quarantine: {escalate_after: 0s, expires_after: 1h}
