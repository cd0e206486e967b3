@id("small-refunds-only")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
when { context.args.amount.greaterThan(decimal("100.00")) };

@id("specialists-refund-less")
forbid (principal == Yutha::Agent::"specialist", action == Yutha::Action::"tool:refund", resource)
when { context.args.amount.greaterThan(decimal("50.00")) };

@id("leave-the-auditor-alone")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource == Yutha::Agent::"auditor");

@id("no-refunds-to-staff")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
when { context.args.order == "staff" };

@id("no-refunds-after-reading-reviews")
forbid (principal, action == Yutha::Action::"tool:refund", resource) when { context.labels.contains("untrusted") };

@id("ask-first")
@approval("approver")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
when { context.args.order like "asked*" };

@id("no-secrets")
forbid (principal, action, resource) when { context.tags.contains("secret") };

permit (principal, action, resource);
