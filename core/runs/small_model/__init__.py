"""All that props up a small model. None of it touches a capable model's reply."""
