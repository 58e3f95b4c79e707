/* Runs that are not the caller's, and leave the state as it was: the goldens, and the warm-up. */
#ifndef CLDNN_SELFTEST_H
#define CLDNN_SELFTEST_H

#include "instance.h"

cldnn_status goldens_run(cldnn_model *model);
/* Runs the plan's goldens if it `needs_test`, and records a pass. */
cldnn_status plan_prove(cldnn_model *model, loaded_plan *which);
/* Proves every plan, and runs each once on zeros. */
cldnn_status plans_warm_up(cldnn_model *model);

#endif
