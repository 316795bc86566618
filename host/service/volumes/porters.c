#include "host/service/volumes/porters.h"

#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define IDLE_MS 10000
#define REVIEW_MS 100
#define WRITERS_WAIT_MS 5000 /* for downloads, one of which may be what feeds it */

struct porter {
    struct service *service;
    struct list in_porters; /* until it has ended */
    char owner[KEY_NAME_BYTES + 1];
    json_t *volume;
    bool writes, is_ready, is_retiring;
    struct error failure; /* once it has ended */

    size_t users;
    uint64_t idle_since_ms;
    uint64_t awaited_since_ms; /* by a call that wants to write; or 0 */
    struct alarm *review;
    struct kiln_sandbox_options options;
    struct claim claim;
    kiln_sandbox *sandbox;
};

static bool is_for(const struct porter *porter, const json_t *volume) {
    return json_equal(json_object_get(porter->volume, "id"), json_object_get(volume, "id")) &&
           json_equal(json_object_get(porter->volume, "name"), json_object_get(volume, "name"));
}

/* ---- Its end ---- */

static void free_if_forgotten(struct porter *porter) {
    if (porter->users || list_is_linked(&porter->in_porters)) return;
    struct service *service = porter->service;
    json_decref(porter->volume);
    free(porter);
    service_release(service);
}

static void conclude(struct porter *porter, const struct error *failure) {
    porter->failure = *failure;
    alarm_close(&porter->review);
    list_remove(&porter->in_porters);
    free_if_forgotten(porter);
}

/* Its VM's errors are the server's, and must not pass for those of a file. */
static void conclude_for(struct porter *porter, const kiln_error *cause) {
    struct error failure = STOPPING_ERROR;
    admission_give_back(&porter->service->admission, porter->claim.room);
    if (cause) {
        error_import(&failure, cause);
        error_format_context(&failure, "reach the files of the volume %s",
                             text_or_null(porter->volume, "name"));
        if (failure.code != EBUSY) failure.code = EIO;
    }
    conclude(porter, &failure);
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct porter *porter = data;
    porter->sandbox = NULL;
    conclude_for(porter, end->error);
}

static void dismiss(struct porter *porter) {
    porter->is_retiring = true;
    alarm_stop(porter->review);
    if (porter->sandbox)
        kiln_sandbox_kill(porter->sandbox);
    else if (admission_withdraw(&porter->service->admission, &porter->claim))
        conclude(porter, &STOPPING_ERROR);
}

/* A sandbox that waits for it is among the volume's holders already. */
static bool is_in_the_way(const struct porter *porter) {
    struct error err;
    json_auto_t *volume =
        volume_find(porter->service->broker, porter->owner, text_or_null(porter->volume, "name"), NULL, &err);
    return !volume || !is_for(porter, volume) || volume_find_rival(volume, porter->writes);
}

static void review(void *data) {
    struct porter *porter = data;
    const struct service *service = porter->service;
    uint64_t now_ms = uv_now(service->loop);
    if (now_ms - porter->awaited_since_ms > 2ULL * WRITERS_WAIT_MS)
        porter->awaited_since_ms = 0; /* it has left */
    bool has_idled =
        now_ms - porter->idle_since_ms >= IDLE_MS || service->admission.waiting || porter->awaited_since_ms;
    porter->is_retiring |= (!porter->users && has_idled) || is_in_the_way(porter);
    if (porter->is_retiring && !porter->users)
        dismiss(porter);
    else
        alarm_set(porter->review, REVIEW_MS);
}

void porter_release(struct porter *porter) {
    if (!porter) return;
    porter->users--;
    porter->idle_since_ms = uv_now(porter->service->loop);
    free_if_forgotten(porter);
}

/* ---- Its beginning ---- */

static void on_ready(kiln_sandbox *sandbox, void *data) {
    (void)sandbox;
    ((struct porter *)data)->is_ready = true;
}

static void on_decided(struct claim *claim, const struct error *refusal) {
    struct porter *porter = CONTAINER_OF(claim, struct porter, claim);
    if (refusal) {
        conclude(porter, refusal);
        return;
    }
    const struct kiln_mount mounts[] = {{text_or_null(porter->volume, "name"), PORTER_MOUNT,
                                         KILN_MOUNT_YIELDS | (porter->writes ? 0 : KILN_MOUNT_READ_ONLY)},
                                        {0}};
    struct kiln_sandbox_options options = porter->options;
    kiln_error cause;
    options.mounts = mounts;
    options.volume_owner = porter->owner;
    options.on_ready = on_ready;
    options.on_end = on_end;
    options.data = porter;
    if (kiln_sandbox_create(porter->service->broker, &options, &porter->sandbox, &cause) < 0)
        conclude_for(porter, &cause);
}

/* Any image will do. In the size in which it is served, it has a template already. */
static int choose_options(struct kiln_sandbox_options *options, const struct service *service,
                          struct error *err) {
    const char *const images[] = {"base", service->templates[0].options.image};
    kiln_error cause;
    for (size_t i = 0; i < COUNT_OF(images); i++) {
        *options = (struct kiln_sandbox_options){sizeof *options, .image = images[i]};
        service_apply_terms(service, options);
        if (kiln_sandbox_measure(service->broker, options, &cause) == 0) return 0;
    }
    error_format(err, EIO, "the server has no image in which to reach a volume's files");
    return error_remedy(err, "have its operator run `kiln image prepare`");
}

static int hire_new(struct porters *porters, const char *owner, const json_t *volume, bool writes,
                    struct porter **hired, struct error *err) {
    struct service *service = porters->service;
    struct kiln_sandbox_options options;
    if (choose_options(&options, service, err) < 0) return -1;
    struct porter *porter = calloc(1, sizeof *porter);
    if (!porter || !(porter->review = alarm_open(service->loop, review, porter))) {
        free(porter);
        return error_no_memory(err);
    }
    porter->service = service;
    porter->volume = json_incref((json_t *)volume);
    porter->writes = writes;
    porter->users = 1;
    porter->options = options;
    snprintf(porter->owner, sizeof porter->owner, "%s", owner);
    porter->claim = (struct claim){room_for(1, options.cpus, options.memory_bytes, 0), porter->owner,
                                   uv_now(service->loop), .on_decided = on_decided};
    service_hold(service);
    list_append(&porters->all, &porter->in_porters);
    alarm_set(porter->review, REVIEW_MS);
    *hired = porter;
    admission_ask(&service->admission, &porter->claim);
    return 1;
}

/* No further reader is let in meanwhile. */
static int await_readers(struct porter *porter, struct error *err) {
    uint64_t now_ms = uv_now(porter->service->loop);
    if (!porter->awaited_since_ms || !porter->is_ready) porter->awaited_since_ms = now_ms;
    if (now_ms - porter->awaited_since_ms < WRITERS_WAIT_MS) return 0;
    porter->awaited_since_ms = 0;
    error_format(err, EBUSY, "the volume %s is in use: a file is being read from it",
                 text_or_null(porter->volume, "name"));
    return error_remedy(err, "read that to its end first");
}

int porter_hire(struct porters *porters, const char *owner, const json_t *volume, bool writes,
                struct porter **hired, struct error *err) {
    LIST_EACH (struct porter, porter, &porters->all, in_porters) {
        if (strcmp(porter->owner, owner) != 0 || !is_for(porter, volume)) continue;
        if (writes && !porter->writes && !porter->is_retiring) return await_readers(porter, err);
        if (porter->is_retiring || porter->awaited_since_ms) return 0;
        porter->users++;
        *hired = porter;
        return 1;
    }
    return hire_new(porters, owner, volume, writes, hired, err);
}

int porter_check(const struct porter *porter, kiln_sandbox **sandbox, struct error *err) {
    if (porter->failure.code) return ERROR_RESULT(*err = porter->failure);
    *sandbox = porter->sandbox;
    return porter->is_ready;
}

/* ---- All of them ---- */

void porters_open(struct porters *porters, struct service *service) {
    porters->service = service;
    list_init(&porters->all);
}

void porters_close(struct porters *porters) {
    LIST_EACH (struct porter, porter, &porters->all, in_porters) dismiss(porter);
}
