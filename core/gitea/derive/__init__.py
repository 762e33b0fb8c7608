"""Makes the catalogue of actions from the OpenAPI description that a Gitea serves."""
