/* Digests by which a journal knows its task and its lines again. They are part of its format. */
#pragma once

#include "host/cli/map/task.h"
#include <jansson.h>

uint64_t fingerprint_bytes(struct bytes bytes);

/* An object with a digest for each thing that decides what the task gives. Sizes and limits are not among
 * them. This reads all that is put. Returns NULL on failure. */
json_t *fingerprint_task(const struct task *task, const char *journal_path, struct error *err);

/* Names the first thing that differs, or returns NULL. */
const char *fingerprint_find_change(const json_t *earlier, json_t *now);
