"""Turns what one thread of a CUDA kernel does into loops over the blocks and the threads.

The reader leaves one "launch" instruction, with the grid's and the block's sizes. The statements
after it are those of each thread, which gets its indices from "launch_number".

    running       chooses between the two ways below
    independent   makes one parallel loop, for threads that share nothing
    warps         arranges the threads so that each warp can run by itself, if the kernel uses them
    splitting     makes a loop over the threads for each stretch of code between two barriers
    lockstep      first turns shuffles, votes and uneven loops into shared memory and barriers
    rounds        counts the iterations of the loops in strides that remain
    variance      finds what differs between a block's threads
    meetings      finds the statements inside which threads must wait for each other
    saturating    converts floats to integers as a GPU does
    launch        reads the launch, and answers questions about indices
"""
