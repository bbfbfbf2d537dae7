"""Loading sources and operator folders, and publishing what they define."""
