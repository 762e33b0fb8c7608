"""Whether ordinary sentences to the bot do what they mean."""
