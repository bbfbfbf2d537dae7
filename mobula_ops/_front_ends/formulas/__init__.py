"""Operators from one scalar formula, whose gradients are derived with dual numbers."""
