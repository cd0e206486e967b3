@id("ask-first")
@approval("finance")
forbid (
  principal,
  action in [
    Yutha::Action::"tool:pay_plain",
    Yutha::Action::"tool:pay_openai",
    Yutha::Action::"tool:pay_mcp",
    Yutha::Action::"tool:pay_graph",
    Yutha::Action::"tool:pay_crew",
    Yutha::Action::"tool:pay_workflow"
  ],
  resource
)
when { context.args.order like "*-approval" };

permit (principal, action, resource);
