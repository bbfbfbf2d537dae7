"""Makes ordinary kernels of the `__global__` functions in a CUDA file.

    preprocessing   expands the file's macros and its own headers. Every other header is left out
    device_code     cuts the result into declarations, and keeps those that a kernel needs
    files           puts those two together with libclang's reading of each kernel's parameters
    launchers       writes a MOBULA_KERNEL that launches one of the kernels

Everything else then builds, calls and differentiates that launcher. The compiler's reader knows it
by its namespace.
"""
