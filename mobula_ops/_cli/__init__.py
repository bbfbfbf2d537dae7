"""The `mobula` command: one module for each of its tasks."""
