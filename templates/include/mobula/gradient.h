// What the kernels of derived gradients use. `mobula inspect --backward` prints such a kernel.
// Users may copy it into a source of their own, so a name that a release has printed must stay.
#ifndef MOBULA_GRADIENT_H_
#define MOBULA_GRADIENT_H_

#include "gradient/arithmetic.h"
#include "gradient/checks.h"
#include "gradient/phases.h"
#include "gradient/segments.h"
#include "gradient/storage.h"
#include "gradient/sums.h"
#include "gradient/team.h"

#endif  // MOBULA_GRADIENT_H_
