"""Running a command: confined, bounded, and with no process left behind."""
