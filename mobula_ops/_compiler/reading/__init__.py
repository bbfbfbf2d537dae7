"""Reads an instantiated kernel with libclang, and lowers it to the IR of ir.py.

Whatever the reader does not understand, it refuses by file and line. Each of its parts imports only
those that are listed below it:

    survey          follows a kernel that has been refused, to see how it may safely run
    hazards         concludes that from what the survey sees
    objects         the variables and arrays that the survey tells apart
    declarations    reads the parameters of `__global__` functions
    kernel          makes the objects for the kernel's arguments, and inlines its body
    parameters      makes those objects for a forward kernel, whose arrays have no known lengths
    statements      lowers a statement
    expressions     lowers an expression, for its value, its address or its effects
    messages        lowers CHECK, assert and LOG, with what they print
    initialisers    gives an object its first value
    calls           chooses how to lower a call
    intrinsics      lowers the functions that have operations of their own, such as exp
    loops           lowers parfor and a group's calls
    cuda            lowers barriers, shuffles, shared variables and PyTorch's accessors
    bits            lowers casts of pointers, and memcpy
    black_boxes     lowers a call of a function that cannot be read
    algorithms      lowers what cannot be inlined of the standard algorithms
    constructors    lowers a call of a constructor
    containers      lowers new_array and std::vector
    tuples          lowers std::tuple
    inlining        lowers a call of any other function or lambda
    rounding        lowers an explicit conversion to a 16-bit float that is held as float32
    operands        converts an operand to what its user needs
    context         what those parts share, and the five calls by which they recurse
    emitter         writes the IR for objects, pointers and control flow
    layouts         lays each type out as a row of numbers
    syntax          answers the questions about a node that libclang does not
    tree            libclang's syntax tree
"""
