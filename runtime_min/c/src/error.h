/* The calling thread's error text. */
#ifndef CLDNN_ERROR_H
#define CLDNN_ERROR_H

#include "cldnnrt.h"

#if defined(__GNUC__)
#define PRINTF_LIKE(position) __attribute__((format(printf, position, position + 1)))
#else
#define PRINTF_LIKE(position)
#endif

#define TRY(call)                            \
    do {                                     \
        cldnn_status tried = (call);         \
        if (tried != CLDNN_OK) return tried; \
    } while (0)

void error_clear(void);

/* Starts a line of the error text, and returns `status`. */
cldnn_status error_raise(cldnn_status status, const char *format, ...) PRINTF_LIKE(2);

/* Continues the line. */
void error_append(const char *format, ...) PRINTF_LIKE(1);
void error_append_shape(size_t rank, const size_t *shape);

cldnn_status error_out_of_memory(void);

/* CLDNN_OK for CL_SUCCESS, and a device error for any other OpenCL code. */
cldnn_status error_from_opencl(int code, const char *doing);

#endif
