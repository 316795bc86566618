/* A build under way: it waits for its turn and for room, runs the builder, and leaves its log and its record.
 */
#pragma once

#include "host/service/builds/build_log.h"
#include "host/service/builds/recipe.h"

#define WORDS_BYTES 2200

/* Starts one that is waiting. The caller stores its template. */
int build_start(struct yard *yard, json_t *template, json_t *record, const struct recipe *recipe,
                const char *actor, struct error *err);
/* Ends those of a template, or with NULL all of them. */
void builds_cancel(struct yard *yard, const json_t *template, const struct error *why);
/* For the yard's usher. */
void builds_take_turns(void *yard);

/* The log of one that is under way, which it is until its outcome has been stored; or NULL. */
const struct build_log *build_find_log(struct yard *yard, const json_t *record);

/* Ends its audit event, by its record. */
void build_audit_end(const struct yard *yard, const json_t *record);
void failure_word(char words[static WORDS_BYTES], const struct error *failure);
