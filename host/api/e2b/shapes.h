/* kiln's values in the shapes that E2B's clients read. */
#pragma once

#include "host/api/call.h"

/* The SDKs choose by this which features to use, and it opens them all. */
#define ENVD_VERSION "0.6.4"
/* Of the extended attributes that hold a file's metadata. */
#define METADATA_PREFIX "user.e2b."

json_t *e2b_sandbox(const struct call *call, const struct tenant *tenant); /* with its token */
json_t *e2b_listed_sandbox(const struct tenant *tenant);
json_t *e2b_sandbox_detail(const struct call *call, const struct tenant *tenant);
json_t *e2b_metric(const struct tenant *tenant, const struct sample *sample);
json_t *e2b_snapshot(const json_t *keepsake);

json_t *e2b_entry(const struct kiln_entry *entry);
json_t *e2b_volume_entry(const struct kiln_entry *entry);
json_t *e2b_written_file(const struct kiln_entry *entry);
/* `entry` may be NULL. */
json_t *e2b_change(enum kiln_change change, const char *path, const struct kiln_entry *entry);
