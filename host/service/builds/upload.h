/* An upload: the archive of one COPY on its way in. It is written off the loop and read through by the
 * builder, and only then can a build use it. */
#pragma once

#include "host/service/builds/yard.h"

#define SIGNATURE_BYTES 64

struct upload;

/* Leave to store one archive for one owner. It does not outlive the server's process. */
struct permit {
    const char *owner, *hash;
    uint64_t expiry_s; /* since 1970 */
};

int permit_sign(const struct yard *yard, struct permit permit, char signature[static SIGNATURE_BYTES + 1],
                struct error *err);
int permit_check(const struct yard *yard, struct permit permit, const char *signature, struct error *err);

/* Says whether the owner has it, which counts as a use. Calls back once, and perhaps before it returns. */
void upload_look_up(struct yard *yard, const char *owner, const char *hash,
                    void (*done)(void *data, bool is_present), void *data);

struct upload_events {
    void (*on_room)(void *data); /* after upload_add took less than all */
    yard_done *on_done;          /* runs exactly once, never from inside a call; the upload is then freed */
};

/* `announced_bytes` is 0 if the client has not said. */
struct upload *upload_open(struct yard *yard, struct permit permit, uint64_t announced_bytes,
                           const struct upload_events *events, void *data, struct error *err);
/* Returns how many it took. */
size_t upload_add(struct upload *upload, struct bytes bytes);
void upload_end(struct upload *upload);
void upload_cancel(struct upload *upload);
void uploads_cancel(struct yard *yard);
