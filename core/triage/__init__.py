"""A first look at a new issue, which may be a stranger's."""
