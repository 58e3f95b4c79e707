/* The calling thread's error text. */
#ifndef CLDNN_ERROR_H
#define CLDNN_ERROR_H

#include "cldnnrt.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define PRINTF_LIKE(position) __attribute__((format(gnu_printf, position, position + 1)))
#else
#define PRINTF_LIKE(position) __attribute__((format(printf, position, position + 1)))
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
cldnn_status error_timeout(void);
cldnn_status error_overdue(void);

#endif
