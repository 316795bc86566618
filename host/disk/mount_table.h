/* Which volumes a sandbox has, and where. One text serves its keeper, its next broker and its snapshots. */
#pragma once

#include "host/disk/volume.h"

#define MAX_MOUNTS 8
#define MAX_MOUNT_PATH_BYTES 255

struct mount_row {
    char name[MAX_NAME_BYTES + 1], id[VOLUME_ID_LEN + 1], path[MAX_MOUNT_PATH_BYTES + 1];
    bool is_read_only, yields;
    int64_t changed_ns; /* the disk's time of change, if saved memory knows the volume; else 0 */
};

struct mount_table {
    char owner[MAX_OWNER_BYTES + 1];
    size_t count;
    struct mount_row rows[MAX_MOUNTS];
};

/* For the caller to free; NULL when out of memory. */
char *mount_table_format(const struct mount_table *table);
int mount_table_parse(struct mount_table *table, const char *text, struct error *err);

/* In a snapshot's folder. One without that file has an empty table. */
int mount_table_load(struct mount_table *table, const char *folder, struct error *err);
int mount_table_store(const struct mount_table *table, int folder_fd, struct error *err);

/* The first that is not read-only, or NULL. */
const struct mount_row *mount_table_written(const struct mount_table *table);
