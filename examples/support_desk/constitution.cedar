@id("own-orders-only")
@advice("A customer can have only their own orders refunded.")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
unless { context.facts.owner == context.on_behalf_of };

@id("small-refunds-only")
@advice("A refund must be above zero. One above 100.00 needs a person.")
forbid (principal, action == Yutha::Action::"tool:refund", resource)
unless { context.args.amount.greaterThan(decimal("0.00")) && context.args.amount.lessThanOrEqual(decimal("100.00")) };

@id("everything-else")
permit (principal, action, resource);
