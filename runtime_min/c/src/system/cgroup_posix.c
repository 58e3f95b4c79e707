#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "system/cgroup.h"
#include "system/files.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[MAX_PATH_BYTES];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Leaves alone what is not a number, such as "max". */
static void read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    FILE *file = open_in(folder, name);
    if (!file) return;
    if (fscanf(file, "%lld", first) == 1 && second && fscanf(file, "%lld", second) != 1) *second = 0;
    fclose(file);
}

static size_t own_quota(const char *folder, bool is_version_2) {
    long long quota = 0, period = 0;
    if (is_version_2) {
        read_numbers(folder, "cpu.max", &quota, &period);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

static bool lists_cpu(char *names) {
    for (const char *name; (name = strsep(&names, ",\n"));) {
        if (!strcmp(name, "cpu")) return true;
    }
    return false;
}

/* Lines are "id:controllers:path". Version 2 names no controllers. */
static bool find_group(const char *process, bool is_version_2, char *group) {
    FILE *file = open_in(process, "cgroup");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (file && !found && getline(&line, &capacity, file) > 0) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && (is_version_2 ? !*controllers : lists_cpu(controllers));
        if (found) snprintf(group, MAX_PATH_BYTES, "%s", strsep(&rest, "\n"));
    }
    free(line);
    if (file) fclose(file);
    return found;
}

/* The table of mounts writes a space as \040. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = is_escape ? (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0')) : *from;
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

/* `root` is the group that is seen at `mount`. */
static size_t least_quota(const char *mount, const char *root, const char *group, bool is_version_2) {
    size_t hidden = strcmp(root, "/") ? strlen(root) : 0, least = SIZE_MAX;
    bool is_below = !strncmp(group, root, hidden) && (group[hidden] == '/' || !group[hidden]);
    char folder[MAX_PATH_BYTES];
    if (snprintf(folder, sizeof folder, "%s%s", mount, is_below ? group + hidden : "") >= (int)sizeof folder)
        return least;
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + strlen(mount), '/')) {
        *end = '\0';
        size_t quota = own_quota(folder, is_version_2);
        if (quota < least) least = quota;
    }
    return least;
}

/* A line is "id parent device root mount options... - type source options". */
static size_t mount_quota(const char *process, char *line) {
    char *tail = strstr(line, " - cgroup"), *fields[5], group[MAX_PATH_BYTES];
    if (!tail) return SIZE_MAX;
    *tail = '\0';
    tail += strlen(" - ");
    bool is_version_2 = !strcmp(strsep(&tail, " "), "cgroup2");
    strsep(&tail, " ");
    for (size_t index = 0; index < 5; index++) fields[index] = strsep(&line, " ");
    if (!fields[4] || !(is_version_2 || lists_cpu(tail)) || !find_group(process, is_version_2, group))
        return SIZE_MAX;
    return least_quota(unescape(fields[4]), unescape(fields[3]), group, is_version_2);
}

size_t cgroup_cores(const char *process) {
    FILE *file = open_in(process, "mountinfo");
    char *line = NULL;
    size_t capacity = 0, least = SIZE_MAX;
    while (file && getline(&line, &capacity, file) > 0) {
        size_t quota = mount_quota(process, line);
        if (quota < least) least = quota;
    }
    free(line);
    if (file) fclose(file);
    return least;
}
