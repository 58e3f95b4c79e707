/* Runs plans through an OpenCL driver. */
#ifndef CLDNN_OPENCL_BACKEND_H
#define CLDNN_OPENCL_BACKEND_H

#include "instance.h"

/* Opens OpenCL, if the machine has it. Returns how many devices it has written to `found`. */
size_t opencl_list_devices(device *found, size_t capacity);
/* Adds to the error text why there were none. */
void opencl_explain_absence(void);

#endif
