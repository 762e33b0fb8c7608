"""A goal from its job to its delivery: the plan, its nodes, the journal and the report."""
