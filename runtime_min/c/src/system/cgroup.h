/* The CPU quotas of Linux's control groups, versions 1 and 2. */
#ifndef CLDNN_SYSTEM_CGROUP_H
#define CLDNN_SYSTEM_CGROUP_H

#include <stddef.h>

/* The least quota of a process's groups and their parents, rounded up to cores, or SIZE_MAX.
 * `process` is its folder, such as /proc/self. */
size_t cgroup_cores(const char *process);

#endif
