#include "host/service/cron/timetable.h"

#include <stdlib.h>

struct timetable *timetable_open(struct service *service, struct timetable_shelf shelf, json_t *documents,
                                 struct error *err) {
    (void)service, (void)shelf, (void)documents, (void)err;
    return malloc(1);
}

void timetable_close(struct timetable *timetable) {
    free(timetable);
}
