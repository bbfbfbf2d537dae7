"""From signatures to a loaded library."""
