"""A plan: its format, its checks and the order in which its nodes run."""
