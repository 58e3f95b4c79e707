/* Prints what parts of the C runtime compute, for tests that know the answer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crc.h"
#include "processor.h"
#include "system/cgroup.h"
#include "system/files.h"
#include "system/pages.h"
#include "system/threads.h"

/* For each length: the sum of that many bytes after the first, continued from the first's. */
static void print_sums(const char *path) {
    system_file file;
    if (system_map(path, &file)) exit(1);
    for (size_t size = 0; size < file.size; size++)
        printf("%lu\n", (unsigned long)crc_update(crc_update(0, file.data, 1), file.data + 1, size));
}

static void write_to_stack(long offset) {
    system_pages stack;
    if (!system_allocate_stack(&stack, 4096)) exit(1);
    stack.data[offset] = 1;
}

int main(int count, char **words) {
    if (!strcmp(words[1], "crc")) print_sums(words[2]);
    if (!strcmp(words[1], "stack")) write_to_stack(atol(words[2]));
    if (!strcmp(words[1], "quota")) printf("%zd", cgroup_cores(words[2]));
    if (!strcmp(words[1], "cores")) printf("%zu", system_cores());
    for (int index = 2; !strcmp(words[1], "features") && index < count; index++) {
        if (processor_has(words[index])) puts(words[index]);
    }
    return 0;
}
