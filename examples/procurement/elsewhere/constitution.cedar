// The vendors' own rules, for their own machine. The buyer's gate judges whatever they send.
permit (principal, action, resource);
