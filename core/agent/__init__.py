"""The one tool loop, with its tools, edits and prompts."""
