/* The JSON files that describe what is on disk. Each says which format it has. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

/* Fails with EINVAL if the file is no such document, and with ENOTSUP if its format is later than `format`.
 * The caller frees *document even then. */
int document_load(json_t **document, const char *path, int format, struct error *err);
