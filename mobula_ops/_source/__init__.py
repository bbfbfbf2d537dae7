"""From source text to signatures, with no compiler."""
