/* Builds a plan's programs, through the cache, and gives its kernels their arguments. */
#ifndef CLDNN_PROGRAM_H
#define CLDNN_PROGRAM_H

#include "instance.h"

cldnn_status plan_build(cldnn_model *model, loaded_plan *which);
cldnn_status programs_store(cldnn_model *model);

#endif
