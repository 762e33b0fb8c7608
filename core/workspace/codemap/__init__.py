"""What a repository holds and which parts of it matter, found without a model."""
