#include "host/api/cluster/toil.h"

#define MAX_TOILS 4096

void toils_open(struct toils *toils, struct service *service) {
    toils->service = service;
    list_init(&toils->waiting);
}

void toils_stop(struct toils *toils) {
    toils->must_stop = true;
}

int toil_carry_on(struct toil *toil) {
    return toil->toils->must_stop ? ERROR_RESULT(toil->failure = STOPPING_ERROR) : 0;
}

int toils_check_room(const struct toils *toils, struct error *err) {
    if (toils->count < MAX_TOILS) return 0;
    error_format(err, EAGAIN, "%d requests are waiting for images to be copied already", MAX_TOILS);
    return error_remedy(err, "try again shortly");
}

static void work(uv_work_t *request) {
    struct toil *toil = CONTAINER_OF(request, struct toil, request);
    if (toil_carry_on(toil) == 0) toil->work(toil);
}

static void on_worked(uv_work_t *request, int status);

static void start_first(struct toils *toils) {
    struct toil *first = CONTAINER_OF(toils->waiting.next, struct toil, in_toils);
    uv_queue_work(toils->service->loop, &first->request, work, on_worked);
}

static void on_worked(uv_work_t *request, int status) {
    (void)status;
    struct toil *toil = CONTAINER_OF(request, struct toil, request);
    struct toils *toils = toil->toils;
    list_remove(&toil->in_toils);
    if (--toils->count) start_first(toils);
    toil->finish(toil);
    service_release(toils->service);
}

void toil_submit(struct toils *toils, struct toil *toil) {
    toil->toils = toils;
    service_hold(toils->service);
    list_append(&toils->waiting, &toil->in_toils);
    if (toils->count++ == 0) start_first(toils);
}
