"""How a kernel reaches the memory of an array, whichever framework the array belongs to."""
