// There is no permit-all, so whatever is not named here is denied.

@id("triage-hands-off")
permit (principal == Yutha::Agent::"triage", action == Yutha::Action::"SendEnvelope", resource)
when { context.tags.contains("openai_agents_handoff") };

@id("researcher-searches")
permit (principal == Yutha::Agent::"researcher", action == Yutha::Action::"tool:search", resource);

@id("researcher-briefs-the-writer")
permit (
  principal == Yutha::Agent::"researcher",
  action == Yutha::Action::"SendEnvelope",
  resource == Yutha::Agent::"writer"
);

@id("writer-saves")
permit (principal == Yutha::Agent::"writer", action == Yutha::Action::"tool:save_draft", resource);
