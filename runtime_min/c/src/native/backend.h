/* Runs plans from their own machine code, on the host's processor. */
#ifndef CLDNN_NATIVE_BACKEND_H
#define CLDNN_NATIVE_BACKEND_H

#include "instance.h"

void native_describe(device *result);

#endif
