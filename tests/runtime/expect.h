/* What the harnesses share. */
#include <cldnnrt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                              \
    do {                                                                               \
        if (!(condition)) {                                                            \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, cldnn_error()); \
            exit(1);                                                                   \
        }                                                                              \
    } while (0)
#define EXPECT_ERROR(call, status, text) EXPECT((call) == (status) && strstr(cldnn_error(), text))

static cldnn_model *load(const char *path, const cldnn_options *options) {
    cldnn_model *model;
    EXPECT(cldnn_load(path, options, &model) == CLDNN_OK);
    return model;
}
