/* Counts the writes that were lost, until the audit log can say so. */
#pragma once

#include "host/store/database.h"

/* A zeroed gap is an empty one. */
struct gap {
    uint64_t count;
    int64_t since_ms;
    struct error cause; /* of the first loss */
};

void gap_widen(struct gap *gap, const struct error *cause);
/* Adds its event. */
void gap_write(const struct gap *gap, struct database *database);

/* A gap that the database will not take is left in a file for the next server, who takes it over. */
void gap_leave(const struct gap *gap, const char *home);
void gap_inherit(struct gap *gap, const char *home);
