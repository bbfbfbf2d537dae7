"""The front end for an author's class, with `infer_shape`, `forward` and `backward` methods.

Such a class declares little. Whatever has to be found out by looking at an instance, or at what a
method returned, is found out in this package and nowhere else.
"""
