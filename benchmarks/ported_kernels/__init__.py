"""Well-known extensions, each rewritten as one forward kernel. Line 1 has its signature."""
