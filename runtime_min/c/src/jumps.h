/* A plan's launches in one list with the jumps that its loops and branches come to. */
#ifndef CLDNN_JUMPS_H
#define CLDNN_JUMPS_H

#include "format.h"

/* Checks the regions, and sets the steps. `result` has its launches and its commit. */
void jumps_read(bundle *contents, node map, plan *result);

#endif
