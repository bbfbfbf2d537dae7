"""The parent of the packages that `op.load` makes. Pickles name it, so it cannot move."""
