/* Sends files as members. */
#pragma once

#include "guest/workers/workers.h"

/* Set the first, and zero the rest. It lasts as long as the worker. */
struct sending {
    struct work *work;
    void *linked; /* a tsearch tree of the files that have more names */
    struct buffer attributes, chunk;
};

/* `member` has its path in the stream, and its flags. */
int members_send(struct sending *sending, const char *path, const struct stat *status, struct member member,
                 struct error *err);
/* All that is in a folder, with `prefix` before each path. */
int members_send_content(struct sending *sending, const char *folder, const char *prefix, struct error *err);
int members_finish(struct sending *sending, struct error *err);
