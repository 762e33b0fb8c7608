"""Carrying out the nodes of a plan: one file for each kind."""
