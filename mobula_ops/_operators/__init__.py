"""The rules of an operator, written once for every framework."""
