/* The yard: where owners' templates are built and kept. This is what the files of this folder share. */
#pragma once

#include "host/disk/members.h"
#include "host/service/service.h"
#include <limits.h>

#define BUILD_KIND "build"       /* of audit events */
#define TEMPLATE_KIND "template" /* of those, and of documents */
#define BUILD_ID_BYTES 36        /* a UUID, as E2B's clients insist */
#define OWNER_PREFIX "owner-"    /* of its folders, as an owner may be called ".." */
#define SIGNING_KEY_BYTES 64

struct yard {
    struct service *service;
    char images[PATH_MAX], logs[PATH_MAX]; /* each has its members by build id */
    char uploads[PATH_MAX];                /* a folder for each owner */
    char drafts[PATH_MAX];                 /* uploads that have yet to be checked */
    char signing_key[SIGNING_KEY_BYTES + 1];

    json_t *templates; /* by owner, and then by id */
    json_t *spawned;   /* those whose counts of sandboxes have changed since they were stored, by id */
    size_t template_count, log_readers;
    struct list builds, incoming; /* builds and uploads under way, oldest first */
    struct alarm *usher;          /* starts the builds whose turn has come */
    struct janitor *janitor;
};

typedef void yard_done(void *data, const struct error *failure);

/* Blocks. Close and free it even if this fails; both of those allow NULL. */
int yard_open(struct service *service, struct error *err);
/* Ends all that is under way, which holds the service until it has. */
void yard_close(struct yard *yard);
void yard_free(struct yard *yard);

/* Fails if the operator wants no builds, or there is no room to keep or audit one. */
int yard_check_open(const struct yard *yard, struct error *err);
/* Begins a task for the builder, with the yard's shelf; or returns NULL. */
json_t *yard_new_task(const struct yard *yard, const char *action);
/* Takes the server's folders out of words that are meant for a client. */
void yard_hide_folders(const struct yard *yard, char *text);

void member_set_number(json_t *object, const char *name, int64_t number);
