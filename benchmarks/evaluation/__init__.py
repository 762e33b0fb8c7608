"""Run coding agents on the same tasks, model and limits, and judge them by hidden tests."""
