"""Whether the agent splits its commits, keeps a team's rules, and triages new issues."""
