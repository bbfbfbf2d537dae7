// The words of CUDA that concern one thread, for a compiler that lacks them.
//
// Every function here is a template, so a source's own function of the same name wins over it.
// _source/cuda_words.py decides which sources get this header.
#ifndef MOBULA_CUDA_WORDS_H_
#define MOBULA_CUDA_WORDS_H_

#include "../base.h"

#if USING_CUDA
#include <cuda_fp16.h>
#if __has_include(<math_constants.h>)
#include <math_constants.h>
#endif
#elif !USING_HIP
#include "atomics.h"
#include "halves.h"
#include "math.h"
#include "qualifiers.h"
#include "vectors.h"
#endif
#include "torch.h"

#endif  // MOBULA_CUDA_WORDS_H_
