"""Which column of a list of facts plays which role."""
