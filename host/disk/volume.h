/* Volumes as they lie on disk, each a folder on one shelf. docs/volumes.md gives the format. All of this
 * blocks. */
#pragma once

#include "host/disk/image.h"

#define DEFAULT_VOLUME_OWNER "default"
#define MAX_OWNER_BYTES 64
#define VOLUME_ID_LEN 20
#define VOLUME_SECRET_LEN 48

/* In its folder. */
#define VOLUME_DISK "disk"
#define VOLUME_HOLDERS "holders"
#define VOLUME_SETTLED "settled" /* is there while the disk's journal is known to be empty */

struct volume {
    char name[MAX_NAME_BYTES + 1], owner[MAX_OWNER_BYTES + 1];
    char folder[PATH_MAX];
    char id[VOLUME_ID_LEN + 1], secret[VOLUME_SECRET_LEN + 1];
    int64_t created_s;
    uint64_t size_bytes;
};

int volume_check_owner(const char *owner, struct error *err);
/* Checks the names, and fills in the first three members. */
int volume_locate(struct volume *volume, const char *shelf, const char *name, const char *owner,
                  struct error *err);
/* Fills in the rest. Fails with ENOENT if it is not there. */
int volume_load(struct volume *volume, struct error *err);
/* Into the folder that is to become the volume's. */
int volume_write_document(const struct volume *volume, int folder_fd, struct error *err);

/* Fails with -1 and errno. */
int volume_path(const struct volume *volume, const char *file, char path[static PATH_MAX]);
/* If a folder on the shelf is one of this owner's volumes, gives its name. */
bool volume_name_of(const char *folder_name, const char *owner, char name[static MAX_NAME_BYTES + 1]);
