"""The last passes, which map a program to threads and vectors, and the printer of C++."""
