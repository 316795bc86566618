/* Describes files for the host. */
#pragma once

#include "guest/workers/workers.h"

/* `status` is from lstat. The entry points to `path`, and to texts that last until the next call. */
struct file_entry entry_describe(const struct work *work, const char *path, const struct stat *status);
int entry_emit(struct work *work, const char *path, const struct stat *status, struct error *err);
/* If the host has asked for it, emits what an operation has left at `path`, by its plainest name. */
int entry_emit_outcome(struct work *work, const char *path, struct error *err);
