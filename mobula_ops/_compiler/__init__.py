"""The compiler, which reads a kernel and prints it, or its derivatives, as C++ source.

reading/ turns the kernel into the IR of ir.py, whose operations are the rows of ops.py. The modules
in analysis/ find facts about that IR, those in passes/ rewrite it, and those in targets/ map it to
a device and print it. pipeline.py lists the passes in order.
"""
