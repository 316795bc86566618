/* Who has a volume. Each holder has a file in a folder of the volume's, which counts for as long as a keeper
 * has it locked, or a paused sandbox of that id lists the volume. So no death leaves a volume taken.
 *
 * Whoever decides something by the holders keeps the folder itself locked meanwhile. That is the gate. */
#pragma once

#include "host/disk/volume.h"
#include "protocol/base/buffer.h"

struct holder {
    char sandbox_id[32];
    bool is_read_only, yields, is_paused;
};

/* Set the first two, and zero the rest. */
struct holders {
    const struct volume *volume;
    const char *snapshots; /* the shelf that has the pauses */
    int fd;
    bool has_gate;
};

/* Close them even if this fails. */
int holders_open(struct holders *holders, struct error *err);
void holders_close(struct holders *holders);

/* Whether the folder that was opened is still the one of that volume, which may have been made anew. */
bool holders_are_current(const struct holders *holders);

/* Never waits. Returns whether it has the gate. */
bool holders_enter(struct holders *holders);
void holders_leave(struct holders *holders);

/* Appends a struct holder for each. With the gate, also removes the files that no longer count. */
int holders_list(const struct holders *holders, struct buffer *list, struct error *err);
/* Fails with EBUSY, and names this one as the cause. */
int holders_refuse(const struct holders *holders, const struct holder *holder, struct error *err);

/* With the gate. Returns the descriptor that has the lock. */
int holders_join(const struct holders *holders, const struct holder *own, struct error *err);
/* After that has been closed. */
void holders_part(const struct holders *holders, const struct holder *own);
