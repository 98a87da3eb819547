"""One page on a run, for the engineer who decides whether to ship it."""
