@id("no-secrets")
forbid (principal, action, resource) when { context.tags.contains("secret") };

@id("no-spam")
forbid (principal, action, resource) when { context.tags.contains("spam") };

permit (principal, action, resource);
