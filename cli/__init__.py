"""The `gitea-agent` command: arguments in, terminal or JSON out."""
