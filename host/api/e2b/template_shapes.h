/* Templates and their builds in the shapes that E2B's clients read. */
#pragma once

#include "host/service/builds/build_log.h"

json_t *e2b_build(const json_t *template, const json_t *record);
/* With the members of both generations. */
json_t *e2b_template(const json_t *template);
json_t *e2b_log_entry(const struct log_entry *entry);

extern const char *const e2b_log_levels[LEVEL_ERROR + 1];
