// Everything that a kernel source can use. It is included before the source's first line.
#ifndef MOBULA_OP_H_
#define MOBULA_OP_H_

#include "mobula/atomic.h"
#include "mobula/base.h"
#include "mobula/check.h"
#include "mobula/compat.h"
#include "mobula/half.h"
#include "mobula/math.h"
#include "mobula/parallel.h"
#include "mobula/reduce.h"
#include "mobula/view.h"
// _build/prelude.py sets this only for a source that uses parfor_group, because older sources may
// have a Group of their own.
#ifdef MOBULA_WITH_GROUPS
#include "mobula/group.h"
#endif
// Likewise, the wrapper sets this only for a source in which a marked function takes a Random.
#ifdef MOBULA_WITH_RANDOM
#include "mobula/random.h"
#endif
#ifdef MOBULA_OLD_NAMES
#include "mobula/mobulaop_names.h"
#endif

using namespace mobula;

#endif  // MOBULA_OP_H_
