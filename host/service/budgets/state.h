/* What the files of this folder share. A tally is an object with a number for each measure. */
#pragma once

#include "host/service/budgets/ledger.h"

#define LEDGER_FORMAT 1
#define DAYS_KEPT 92

struct ledger {
    struct budgets *budgets;
    json_t *days;    /* by day and then by key: this node's tallies */
    json_t *unsaved; /* the days that have changed since they were last on file by themselves */
    json_t *running; /* by key: its count of sandboxes, unless that is 0 */
    json_t *told;    /* the alerts that have been given, each with its day */
    json_t *others;  /* by day and then by key: the other nodes' tallies, added up */
    json_t *others_running;

    json_t *recalled; /* the last server's meters by sandbox, until its tenants have been read */
    struct alarm *tick;
    uint64_t store_due_ms; /* on the loop's clock; 0 if nothing has changed */
    bool is_storing, owes_store, is_failing, is_surveying, is_idle, is_closed;
};

struct day {
    char text[sizeof "2026-01-01"];
};

enum level { WITHIN, WARNED, REACHED };

/* How a key stands on one day, with the other nodes' use. */
struct standing {
    double used[MEASURE_COUNT], limits[MEASURE_COUNT]; /* the latter below 0 for none */
    enum level levels[MEASURE_COUNT];
};

static inline double gib_hours_of(uint64_t memory_bytes, int64_t ms) {
    return (double)memory_bytes / GIB * (double)ms / (3600 * 1000);
}

/* ledger.c */
struct day day_of(int64_t time_ms);
struct standing standing_of(struct service *service, const char *key, const char *day);
/* Has the next tick after that long put it on file. */
void ledger_store_within(struct service *service, uint64_t ms);

/* meter.c */
/* A new object of the meters that the next server needs, by sandbox; or NULL. */
json_t *meters_describe(struct service *service);
/* Makes sure that a tick comes within a second. */
void meters_wake(struct service *service);
/* Charges what the running sandboxes have used since they were last read. */
void meters_read(struct service *service);
