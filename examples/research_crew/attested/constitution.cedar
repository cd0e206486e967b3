@id("no-publish-without-verified-citations")
@advice("Have two checkers sign the brief, then publish exactly that text with cited set to true.")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when { context.tags.contains("claim_published") }
unless { context.tags.contains("verified_citations") };

@id("everything-else")
permit (principal, action, resource);
