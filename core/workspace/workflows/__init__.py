"""Reading a repository's workflows as a recipe. `reading.py` is the way in."""
