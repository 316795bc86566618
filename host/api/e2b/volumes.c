/* E2B's routes that make, list and remove an owner's volumes. The work blocks, so a thread does it. */
#include "host/api/access.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_VOLUMES 1000 /* of one owner */
#define MAX_CHORES 256

struct chore;
typedef int chore_deed(struct chore *chore, kiln_broker *broker);

/* A call's state. All but the call is the thread's until it is done. */
struct chore {
    struct call *call;
    uv_work_t work;
    chore_deed *deed;
    call_step *then;
    struct kiln_volume_options options;
    json_t *volumes; /* each with its token */
    json_t *chosen;  /* among those */
    kiln_error cause;
};

/* ---- On the thread ---- */

/* One that cannot be read has no id to be called by. `kiln volume ls` shows it. */
static void collect(const struct kiln_volume *volume, void *data) {
    struct chore *chore = data;
    if (volume->error) return;
    json_t *shown = json_pack("{ss ss so}", "volumeID", volume->id, "name", volume->name, "token",
                              access_volume_token(volume, chore->options.owner));
    if (json_array_append_new(chore->volumes, shown) < 0)
        chore->cause = (kiln_error){ENOMEM, "out of memory", ""};
}

static int list_all(struct chore *chore, kiln_broker *broker) {
    struct kiln_volume_options all = chore->options;
    all.name = NULL;
    return kiln_volume_list(broker, &all, &chore->cause);
}

static int choose_by_id(struct chore *chore, kiln_broker *broker) {
    const char *id = chore->call->segments[0];
    if (list_all(chore, broker) < 0) return -1;
    for (size_t i = 0; (chore->chosen = json_array_get(chore->volumes, i)); i++)
        if (says(chore->chosen, "volumeID", id)) return 0;
    chore->cause = (kiln_error){.code = ENOENT, .remedy = "it has been removed, or is another key's"};
    snprintf(chore->cause.message, sizeof chore->cause.message, "the volume %.64s was not found", id);
    return -1;
}

static int remove_by_id(struct chore *chore, kiln_broker *broker) {
    if (choose_by_id(chore, broker) < 0) return -1;
    chore->options.name = text_or_null(chore->chosen, "name");
    return kiln_volume_remove(broker, &chore->options, &chore->cause);
}

static int create_within_limit(struct chore *chore, kiln_broker *broker) {
    if (list_all(chore, broker) < 0) return -1;
    size_t count = json_array_size(chore->volumes);
    if (count >= MAX_VOLUMES) {
        chore->cause = (kiln_error){.code = EDQUOT, .remedy = "remove some"};
        snprintf(chore->cause.message, sizeof chore->cause.message, "an owner may have at most %d volumes",
                 MAX_VOLUMES);
        return -1;
    }
    int status = kiln_volume_create(broker, &chore->options, &chore->cause);
    chore->chosen = json_array_get(chore->volumes, count);
    return status;
}

static void work(uv_work_t *request) {
    struct chore *chore = CONTAINER_OF(request, struct chore, work);
    chore->deed(chore, chore->call->service->broker);
}

/* ---- On the loop ---- */

static void on_worked(uv_work_t *request, int status) {
    (void)status;
    struct chore *chore = CONTAINER_OF(request, struct chore, work);
    struct call *call = chore->call;
    call->api->volume_chores--;
    if (chore->cause.code)
        call_conclude(call, -1, &chore->cause);
    else
        chore->then(call);
    json_decref(chore->volumes);
    call_release(call);
}

static void begin(struct call *call, chore_deed *deed, struct kiln_volume_options options, call_step *then) {
    if (call->api->volume_chores >= MAX_CHORES) {
        call_refuse(call, EAGAIN, "%d calls about volumes are waiting already; try again shortly",
                    MAX_CHORES);
        return;
    }
    struct chore *chore = call_attach(call, NULL, sizeof *chore);
    if (!chore) return;
    *chore = (struct chore){call_hold(call), .deed = deed, then, options, json_array()};
    chore->options.size = sizeof options;
    chore->options.owner = call->caller.owner;
    chore->options.on_volume = collect;
    chore->options.data = chore;
    call->api->volume_chores++;
    uv_queue_work(call->service->loop, &chore->work, work, on_worked);
}

static void audit(const struct call *call, const char *action) {
    const struct chore *chore = call->state;
    audit_record(call->service->clerk, &(struct audit_event){VOLUME_KIND, call->caller.owner,
                                                             call->caller.name, .text = chore->options.name,
                                                             .detail = json_pack("{ss}", "action", action)});
}

static void on_created(struct call *call) {
    const struct chore *chore = call->state;
    audit(call, "create");
    call_reply(call, 201, json_incref(chore->chosen));
}

static int check_room(const struct service *service, uint64_t size_bytes, struct error *err) {
    if (service_check_load(service, err) < 0 || admission_check_disk(&service->admission, err) < 0) return -1;
    if (size_bytes <= service->admission.capacity.disk_bytes) return 0;
    error_format(err, EINVAL, "the server does not have enough disk (--disk-overcommit) for that volume");
    return error_remedy(err, "ask for less, or change that setting");
}

static void create(struct call *call) {
    const char *name = NULL;
    uint64_t size_mib = 0;
    struct error err;
    if (!READ_BODY(call, TEXT("name", &name), COUNT("sizeMB", &size_mib)) || !require(call, name, "name"))
        return;
    if (check_room(call->service, size_mib * MIB, &err) < 0)
        call_fail(call, &err);
    else
        begin(call, create_within_limit,
              (struct kiln_volume_options){.name = name, .size_bytes = size_mib * MIB}, on_created);
}

static void on_listed(struct call *call) {
    const struct chore *chore = call->state;
    for (size_t i = 0; i < json_array_size(chore->volumes); i++)
        json_object_del(json_array_get(chore->volumes, i), "token");
    call_reply(call, 200, json_incref(chore->volumes));
}

static void list(struct call *call) {
    begin(call, list_all, (struct kiln_volume_options){0}, on_listed);
}

static void on_got(struct call *call) {
    const struct chore *chore = call->state;
    call_reply(call, 200, json_incref(chore->chosen));
}

static void get(struct call *call) {
    begin(call, choose_by_id, (struct kiln_volume_options){0}, on_got);
}

static void on_removed(struct call *call) {
    audit(call, "remove");
    call_confirm(call);
}

static void remove_volume(struct call *call) {
    begin(call, remove_by_id, (struct kiln_volume_options){0}, on_removed);
}

const struct route e2b_volume_routes[] = {
    {"GET", "/volumes", list, .access = FOR_KEYS, .locus = ALL_LISTS},
    {"POST", "/volumes", create, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_VOLUME},
    {"GET", "/volumes/*", get, .access = FOR_KEYS, .locus = AT_VOLUME},
    {"DELETE", "/volumes/*", remove_volume, .access = FOR_KEYS, .locus = AT_VOLUME},
    {0},
};
