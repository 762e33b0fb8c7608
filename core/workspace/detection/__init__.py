"""Working out a recipe from the manifests, for a repository whose workflows give none."""
