"""Constants that operators compare with."""

__all__ = ["req"]


class req:
    """What is wanted of an output or a gradient. Each equals the string of its name."""

    null = "null"
    write = "write"
    inplace = "inplace"
    add = "add"
