// Builds with -fopenmp only if the compiler has OpenMP's header and library.
#ifdef _OPENMP
#include <omp.h>

int threads() { return omp_get_max_threads(); }
#endif
