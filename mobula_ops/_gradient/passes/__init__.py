"""The passes. Each takes a program or a list of statements in the form of form.py."""
