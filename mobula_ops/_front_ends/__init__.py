"""The ways to make an operator. Each turns what an author wrote into a record."""
