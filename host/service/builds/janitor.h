/* The janitor removes what the yard no longer needs: images and logs when it is told, and every hour the
 * uploads and the cached layers that have lain unused. What a stop leaves undone, the next start finds. */
#pragma once

#include "host/service/builds/yard.h"

/* Blocks. Comes after the catalogue has been loaded. */
int janitor_open(struct yard *yard, struct error *err);
/* These two allow NULL. */
void janitor_close(struct janitor *janitor);
void janitor_free(struct janitor *janitor);

void janitor_remove_image(struct janitor *janitor, const char *id);
void janitor_remove_log(struct janitor *janitor, const char *id);

/* Keeps a build's image for someone who has yet to open it. A holder has at most one. */
void janitor_spare(struct janitor *janitor, const void *holder, const char *id);
/* Returns whether it had one. */
bool janitor_release(struct janitor *janitor, const void *holder);
