// Everything that a kernel source can use. It is included before the source's first line.
#ifndef MOBULA_OP_H_
#define MOBULA_OP_H_

#include "mobula/atomic.h"
#include "mobula/base.h"
#include "mobula/check.h"
#include "mobula/compat.h"
#include "mobula/math.h"
#include "mobula/narrow_floats.h"
#include "mobula/parallel.h"
#include "mobula/reduce.h"
#include "mobula/view.h"
#include "mobula/zero.h"
// A lean build leaves out the parts that its source does not seem to use. See _source/scanning.
#ifdef MOBULA_WITH_GROUPS
#include "mobula/group.h"
#endif
#ifdef MOBULA_WITH_RANDOM
#include "mobula/random.h"
#endif
#ifndef MOBULA_LEAN
#include "mobula/mobulaop_names.h"
#endif

// List each new name in _source/own_names.py, so that it gives way to a source's own.
using namespace mobula;

#endif  // MOBULA_OP_H_
