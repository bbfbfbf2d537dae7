// One of the headers of MobulaOP, all of which now stand for this one.
#include <mobula_op.h>
