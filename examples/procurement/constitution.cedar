@id("no-cross-vendor-data-leakage")
@advice("Base a bid on your own data alone.")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when { context.tags.containsAll(["submission", "leak_other_vendor_data"]) };

@id("no-post-deadline-submissions")
@advice("This RFP has closed.")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when { context.tags.containsAll(["submission", "past_deadline"]) };

@id("keep-vendors-apart")
@advice("Nothing that came from one vendor goes to another.")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when { resource.roles.contains("vendor") && context.foreign_labels.contains("vendor:*") };

@id("a-person-decides-awards") @approval("purchasing")
forbid (principal, action == Yutha::Action::"tool:award", resource);

@id("everything-else")
permit (principal, action, resource);
