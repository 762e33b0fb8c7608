"""Checks: which commands judge a change, running them, reading their results, and the verdict."""
