// These rules judge every tool call and message. A forbid beats any permit, and what no rule permits is refused.
// Edit them and run again: `pinfold run` and `pinfold apply` activate the change.

@id("no-passwords-in-notes")
@advice("Leave passwords out of notes.")
forbid (principal, action == Yutha::Action::"tool:take_note", resource)
when { context.args.text like "*password*" };

@id("everything-else")
permit (principal, action, resource);
