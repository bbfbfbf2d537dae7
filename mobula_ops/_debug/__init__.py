"""Debug mode: watches a kernel's accesses, and finds what an operator leaves unwritten."""
