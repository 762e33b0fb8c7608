"""Getting a plan from the model, and reading its reply."""
