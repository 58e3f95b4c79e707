/* Makes the packed weights on the device. */
#ifndef CLDNN_OPENCL_PACKING_H
#define CLDNN_OPENCL_PACKING_H

#include "instance.h"

cldnn_status weights_pack(cldnn_model *model);

#endif
