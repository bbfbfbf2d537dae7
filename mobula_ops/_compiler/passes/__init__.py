"""The passes that serve every device. Each returns a new program, and leaves its own unchanged."""
