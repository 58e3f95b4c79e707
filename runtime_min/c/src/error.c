#include "error.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static __thread char text[8192];

const char *cldnn_error(void) { return text; }

void error_clear(void) { text[0] = '\0'; }

static void append(const char *format, va_list arguments) {
    size_t used = strlen(text);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    /* The text ends up on terminals, and names from a model may hold anything. */
    for (char *at = text + used; *at; at++) {
        if ((unsigned char)*at < ' ' && *at != '\n' && *at != '\t') *at = '?';
        bool is_c1 = (unsigned char)at[0] == 0xc2 && ((unsigned char)at[1] & 0xe0) == 0x80; /* in UTF-8 */
        if (is_c1) at[1] = '?';
        if (is_c1 || *at == 0x7f) *at = '?';
    }
}

void error_append(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(format, arguments);
    va_end(arguments);
}

cldnn_status error_raise(cldnn_status status, const char *format, ...) {
    if (text[0]) error_append("\n");
    va_list arguments;
    va_start(arguments, format);
    append(format, arguments);
    va_end(arguments);
    return status;
}

void error_append_shape(size_t rank, const size_t *shape) {
    error_append("[");
    for (size_t axis = 0; axis < rank; axis++) error_append("%s%zu", axis ? ", " : "", shape[axis]);
    error_append("]");
}

cldnn_status error_out_of_memory(void) {
    return error_raise(CLDNN_DEVICE_ERROR, "the host is out of memory");
}

cldnn_status error_timeout(void) {
    return error_raise(CLDNN_DEVICE_ERROR, "the timeout expired before the device finished");
}

cldnn_status error_overdue(void) {
    return error_raise(CLDNN_DEVICE_ERROR, "the device is still busy with a run whose timeout expired");
}
