"""The Gitea API, derived from its OpenAPI description."""
