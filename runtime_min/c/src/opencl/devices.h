/* The drivers' devices, and which plans they can run. */
#ifndef CLDNN_OPENCL_DEVICES_H
#define CLDNN_OPENCL_DEVICES_H

#include "device.h"
#include "format.h"

/* OpenCL is open, and the caller holds the global lock. Returns how many it has written to `found`. */
size_t driver_devices(device *found, size_t capacity);
bool driver_can_run(const device *candidate, const plan *declared, bool explain);

#endif
