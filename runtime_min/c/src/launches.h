/* Reads and checks what a plan runs: its launches, the packing of its weights and its machine code. */
#ifndef CLDNN_LAUNCHES_H
#define CLDNN_LAUNCHES_H

#include "format.h"

/* `result` has its blocks and states. */
void launches_read(bundle *contents, node map, plan *result);

#endif
