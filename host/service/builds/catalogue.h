/* The catalogue of owners' templates. Each is one stored JSON object, so that a tag and the build that it
 * names change together:
 *
 *   format, id, owner, name, created_ms, updated_ms, build_count, spawn_count, spawned_ms
 *   tags     {TAG: {build, assigned_ms}}; that build is ready, and has its image
 *   builds   {ID: record}, oldest first: all that a tag names or that are under way, and the latest others
 *
 * A build's record has:
 *
 *   id, status, created_ms, updated_ms, finished_ms, has_image
 *   tags                             those that it is to get
 *   cpus, memory_bytes, disk_bytes   0 until they are known
 *   free_bytes                       of disk that were asked for
 *   reason                           {message, step}, if it failed
 *
 * What is returned is borrowed. `done` may run before a call returns. */
#pragma once

#include "host/service/builds/title.h"
#include "host/service/builds/yard.h"

#define STATUS_WAITING "waiting" /* for its client to start it */
#define STATUS_BUILDING "building"
#define STATUS_READY "ready"
#define STATUS_ERROR "error"

#define BUILD_CUT_SHORT ((struct error){ECANCELED, "the server stopped during this build", "build it again"})

/* Blocks. */
int catalogue_load(struct yard *yard, struct error *err);
/* Stores what changes too often to be stored each time. */
void catalogue_store_counts(struct yard *yard);

/* By its id or its name; a tag in `text` is passed over. */
json_t *template_find(const struct yard *yard, const char *owner, const char *text);
json_t *template_need(const struct yard *yard, const char *owner, const char *text, struct error *err);
/* Whether it has not been removed since it was found. */
bool template_is_listed(const struct yard *yard, const json_t *template);

/* The record of the build that NAME[:TAG] stands for, which has an image. The remedy lists the tags. */
json_t *template_resolve(const struct yard *yard, const char *owner, const char *text, struct error *err);
/* That of a tag; or NULL. */
json_t *template_tagged(const json_t *template, const char *tag);
void template_count_spawn(struct yard *yard, const char *owner, const char *text);

/* Stores it, and then has the images and the logs removed that it no longer needs. `done` may be NULL. */
void template_store(struct yard *yard, json_t *template, yard_done *done, void *data);
/* Its builds end, and its sandboxes and their snapshots go on. */
void template_remove(struct yard *yard, json_t *template, const char *actor, yard_done *done, void *data);

/* These take the result of tags_parse. */
void template_assign_tags(struct yard *yard, json_t *template, const json_t *record, json_t *tags,
                          const char *actor, yard_done *done, void *data);
void template_remove_tags(struct yard *yard, json_t *template, json_t *tags, const char *actor,
                          yard_done *done, void *data);

struct build_wishes {
    const char *name; /* with or without a tag */
    const json_t *tags;
    uint64_t cpus, memory_bytes, free_bytes; /* 0 leaves them to what it is built from */
};

/* Adds a build that waits, and if need be its template. The caller stores that. */
json_t *record_add(struct yard *yard, const char *owner, const struct build_wishes *wishes, json_t **template,
                   struct error *err);
void record_set_status(json_t *template, json_t *record, const char *status);
/* Gives it its tags, but for those that have been assigned since it was asked for. */
void record_succeed(json_t *template, json_t *record);
/* `step` may be NULL. */
void record_fail(json_t *template, json_t *record, const char *message, const char *step);
