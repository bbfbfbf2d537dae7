"""Bundles: an operator folder's kernels, compiled ahead for machines that have no compiler."""
