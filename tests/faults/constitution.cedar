@id("no-leaks")
forbid (principal, action, resource) when { context.tags.contains("leak") };

permit (principal, action, resource);
