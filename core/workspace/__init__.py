"""The files that a run works on: paths, edits, commands, snapshots and git."""
