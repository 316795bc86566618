/* The only files that runsc and the unpacking of images can see. */
#pragma once

#include "host/gvisor/roots.h"
#include "host/keeper/control.h"

#define ROOM_RUNSC "/runsc"
#define ROOM_GUEST "/guest"       /* kiln's own files for the sandbox */
#define ROOM_FILES "/files"       /* on the disk, for what the sandbox writes */
#define ROOM_UNPACKED "/unpacked" /* until the room is furnished */
#define ROOM_ROOT "/root"         /* from then on */

/* In new namespaces: becomes their root, and leaves the host's files. With no `files` the room is for
 * unpacking alone. */
int room_enter(const struct plan *plan, const char *files, struct error *err);
int room_furnish(const struct plan *plan, struct root *root, struct error *err);
