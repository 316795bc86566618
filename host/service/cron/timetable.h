/* The schedules, and their runs. One server has them: the only one, or in a cluster the one that is elected.
 */
#pragma once

#include "host/service/service.h"

#define SCHEDULE_KIND "schedule"

struct timetable;

/* Where schedules are kept, with their history. These behave as clerk_put and clerk_remove do. */
struct timetable_shelf {
    void (*put)(void *keeper, const char *id, json_t *document, clerk_done *done, void *data);
    void (*remove)(void *keeper, const char *id, clerk_done *done, void *data);
    void *keeper;
};

/* `documents` is an array of all that is on the shelf, and is only lent. Returns NULL on failure. */
struct timetable *timetable_open(struct service *service, struct timetable_shelf shelf, json_t *documents,
                                 struct error *err);
/* Starts no more runs, and writes no more to the shelf. NULL is allowed. */
void timetable_close(struct timetable *timetable);
