/* The orders that start VMs: create, connect and fork. */
#include "host/disk/members.h"
#include "host/service/builds/catalogue.h"
#include "host/service/builds/janitor.h"
#include "host/service/gate.h"
#include "host/service/keepsakes.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

static void give_up(struct order *order, const kiln_error *cause) {
    admission_give_back(&order->tenant->service->admission, order->claim.room);
    if (!order->tenant->sandbox) custody_end(order->tenant);
    order_fail(order, cause);
}

static struct kiln_sandbox_options sized_options(struct tenant *tenant) {
    struct kiln_sandbox_options options = lifecycle_options(tenant);
    options.cpus = tenant->wishes.cpus;
    options.memory_bytes = tenant->wishes.memory_bytes;
    options.disk_bytes = tenant->wishes.disk_bytes;
    return options;
}

static void take_size(struct tenant *tenant, const struct kiln_sandbox_options *measured) {
    tenant->wishes.cpus = measured->cpus;
    tenant->wishes.memory_bytes = measured->memory_bytes;
    tenant->wishes.disk_bytes = measured->disk_bytes;
}

static void launch(struct order *order, const struct kiln_sandbox_options *options) {
    kiln_sandbox *sandbox;
    kiln_error cause;
    if (kiln_sandbox_create(order->tenant->service->broker, options, &sandbox, &cause) < 0)
        give_up(order, &cause);
    else
        lifecycle_launch(order->tenant, sandbox, order);
}

/* ---- Create ---- */

static struct kiln_sandbox_options options_to_create(const struct order *order) {
    struct tenant *tenant = order->tenant;
    struct kiln_sandbox_options options = sized_options(tenant);
    json_t *keepsake = keepsake_find(tenant->service, tenant->owner, tenant->wishes.template);
    struct error unused;
    json_t *built = template_resolve(tenant->service->yard, tenant->owner, tenant->wishes.template, &unused);
    if (order->image) {
        options.image = order->image;
        options.images = order->images;
    } else if (keepsake) {
        options.snapshot = text_or_null(keepsake, "id");
    } else if (built) {
        options.image = text_or_null(built, "id");
        options.images = tenant->service->yard->images;
    } else {
        options.image = tenant->wishes.template;
    }
    if (order->is_disk_only || json_is_false(json_object_get(keepsake, "has_memory")))
        options.flags |= KILN_SANDBOX_COLD;
    service_apply_terms(tenant->service, &options);
    return options;
}

static void on_furnished(void *data, const struct error *failure) {
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    struct error err;
    if (!failure && gate_apply(tenant, &err) < 0) failure = &err;
    if (failure) lifecycle_end(tenant, KILN_FAILED, "it could not be given its network and secrets");
    order_finish(order, failure);
}

/* The commands that fetch secrets are told the sandbox's id, so they come after its start. */
static void on_created(struct order *order, struct tenant *tenant, const struct error *failure) {
    struct yard *yard = tenant->service->yard;
    if (janitor_release(yard->janitor, tenant) && !failure)
        template_count_spawn(yard, tenant->owner, tenant->wishes.template);
    if (failure)
        order_finish(order, failure);
    else
        custody_renew(tenant, tenant->wishes.licence, on_furnished, order);
}

/* The library's own words would show the server's folders. */
static void refuse_template(struct order *order) {
    const struct tenant *tenant = order->tenant;
    const struct yard *yard = tenant->service->yard;
    struct error err;
    if (!template_find(yard, tenant->owner, tenant->wishes.template) ||
        template_resolve(yard, tenant->owner, tenant->wishes.template, &err)) {
        error_format(&err, ENOENT, "there is no template or snapshot of yours called \"%s\"",
                     tenant->wishes.template);
        error_format_remedy(&err,
                            "use \"base\", build it, or have the server's operator add it to --templates");
    }
    order_finish(order, &err);
}

/* An image of the server's cannot be called as an owner's template with a tag is. */
static bool is_missing(const struct kiln_sandbox_options *options, const kiln_error *cause) {
    return options->image && (cause->code == ENOENT || strpbrk(options->image, ":/"));
}

/* Its tag may have moved while it waited, and may move again before its keeper has opened the image. */
static void create_in_room(struct order *order) {
    struct tenant *tenant = order->tenant;
    struct kiln_sandbox_options options = options_to_create(order);
    kiln_sandbox *sandbox;
    kiln_error cause;
    order->on_launched = on_created;
    if (kiln_sandbox_create(tenant->service->broker, &options, &sandbox, &cause) == 0) {
        if (options.images) janitor_spare(tenant->service->yard->janitor, tenant, options.image);
        lifecycle_launch(tenant, sandbox, order);
    } else if (is_missing(&options, &cause)) {
        admission_give_back(&tenant->service->admission, order->claim.room);
        refuse_template(order);
    } else {
        give_up(order, &cause);
    }
}

static void on_vetted(void *data, const struct error *failure) {
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    struct kiln_sandbox_options options = options_to_create(order);
    kiln_error cause;
    if (failure || tenant->service->is_closing) {
        order_finish(order, failure ?: &STOPPING_ERROR);
    } else if (kiln_sandbox_measure(tenant->service->broker, &options, &cause) == 0) {
        take_size(tenant, &options);
        order_claim(order, START_CREATE, tenant_room(tenant, 1), create_in_room);
    } else if (is_missing(&options, &cause)) {
        refuse_template(order);
    } else {
        order_fail(order, &cause);
    }
}

static void create(struct order *order) {
    custody_vet(order->tenant, order->tenant->wishes.licence, NULL, on_vetted, order);
}

/* What runs in a snapshot was confined by its source's rules, and stays so unless it is given others. */
static json_t *licence_with(json_t *keepsake, json_t *own) {
    if (json_object_get(own, "allow") || licence_bridge(own)) return json_incref(own);
    json_t *licence = OR_DEFAULT(json_copy(json_object_get(keepsake, "licence")), licence_open());
    json_object_update(licence, own);
    return licence;
}

/* A copy of a snapshot has its source's variables under its own. */
static json_t *env_with(json_t *keepsake, json_t *own) {
    json_t *env = OR_DEFAULT(json_copy(json_object_get(keepsake, "env")), json_object());
    json_object_update(env, own);
    return env;
}

void order_create(struct service *service, const char *owner, const struct wishes *given,
                  struct order *order) {
    json_t *keepsake = keepsake_find(service, owner, given->template);
    json_auto_t *env = env_with(keepsake, given->env), *licence = licence_with(keepsake, given->licence);
    struct wishes wishes = *given;
    wishes.env = env;
    wishes.licence = licence;
    wishes.traces |= service->terms->traces;
    wishes.soft_timeout_ms =
        OR_DEFAULT(wishes.soft_timeout_ms, service_default_soft_timeout_ms(service, given->template));

    struct error err;
    bool is_allowed = service_check_load(service, &err) == 0 && tenants_check_count(service, 1, &err) == 0;
    struct tenant *tenant = is_allowed ? tenant_new(service, owner, order->actor, &wishes, &err) : NULL;
    if (tenant && order->ticket) snprintf(tenant->ticket, sizeof tenant->ticket, "%s", order->ticket);
    if (tenant)
        order_place(tenant, order, create);
    else
        order->on_done(order, &err);
    tenant_release(tenant);
}

/* ---- Resume ---- */

static struct kiln_sandbox_options options_to_resume(const struct order *order) {
    struct tenant *tenant = order->tenant;
    struct kiln_sandbox_options options = lifecycle_options(tenant);
    options.snapshot = tenant->id;
    options.cpus = order->cpus;
    options.memory_bytes = order->memory_bytes;
    options.flags |=
        KILN_SANDBOX_RESUME | (order->is_disk_only || !tenant->has_memory ? KILN_SANDBOX_COLD : 0);
    service_apply_terms(tenant->service, &options);
    return options;
}

static void on_resumed(struct order *order, struct tenant *tenant, const struct error *failure) {
    order->has_resumed = !failure;
    if (!failure) tenant_audit(tenant, order->actor, TENANT_KIND, "resume", NULL);
    if (!failure) tenant_announce(tenant, "sandbox.resumed", NULL);
    order_finish(order, failure);
}

static void adopt_halted(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    struct kiln_sandbox_options options = lifecycle_options(tenant);
    kiln_sandbox *sandbox;
    kiln_error cause = {EIO, "its resume could not be put on file",
                        "the server's log tells the operator why"};
    if (failure) {
        service_note(tenant->service, "%s", failure->message);
    } else if (tenant->state == TENANT_PAUSED && !tenant->service->is_closing) {
        if (kiln_sandbox_adopt(tenant->service->broker, tenant->id, &options, &sandbox, &cause) == 0) {
            lifecycle_launch(tenant, sandbox, order);
            return;
        }
        if (cause.code == ENOENT) lifecycle_end(tenant, KILN_VM_LOST, HALT_LOST_WORDS);
    }
    tenant->is_going_on = false;
    if (tenant->state == TENANT_PAUSED) tenant_store(tenant, NULL, NULL);
    give_up(order, &cause);
}

/* Its VM goes on when it is adopted. That is put on file first, since the next server would neither look at a
 * halted one nor charge for it. */
static void let_go_on(struct order *order) {
    order->tenant->is_going_on = true;
    tenant_store(order->tenant, adopt_halted, order);
}

static void resume_with_secrets(void *data, const struct error *failure) {
    struct order *order = data;
    if (failure) {
        admission_give_back(&order->tenant->service->admission, order->claim.room);
        order_finish(order, failure);
        return;
    }
    if (order->tenant->state == TENANT_ENDED) {
        give_up(order, &(kiln_error){ECANCELED, "the sandbox has ended", ""});
        return;
    }
    order->tenant->lacks_secrets = false;
    order->tenant->wishes.auto_pause |= order->sets_auto_pause;
    struct kiln_sandbox_options options = options_to_resume(order);
    order->tenant->wishes.lifetime_ms = order->lifetime_ms;
    order->tenant->wishes.cpus = order->cpus;
    order->tenant->wishes.memory_bytes = order->memory_bytes;
    order->on_launched = on_resumed;
    if (order->tenant->is_halted)
        let_go_on(order);
    else
        launch(order, &options);
}

/* Its programs go on at once, so their secrets come first. */
static void resume_in_room(struct order *order) {
    custody_renew(order->tenant, order->tenant->wishes.licence, resume_with_secrets, order);
}

static void resume_halted(struct order *order) {
    order->cpus = order->tenant->wishes.cpus;
    order->memory_bytes = order->tenant->wishes.memory_bytes;
    if (order->is_disk_only)
        order_finish(order,
                     &(struct error){EINVAL, "the sandbox stands still, and has no saved disk to boot from",
                                     "resume it with its memory"});
    else
        order_claim(order, START_RESUME, (struct room){0}, resume_in_room);
}

static void resume(struct order *order) {
    struct kiln_sandbox_options options = options_to_resume(order);
    kiln_error cause;
    if (order->tenant->move && !order_needs_running(order)) return;
    if (order->tenant->is_halted) {
        resume_halted(order);
        return;
    }
    if (kiln_sandbox_measure(order->tenant->service->broker, &options, &cause) < 0) {
        order_fail(order, &cause);
        return;
    }
    order->cpus = options.cpus;
    order->memory_bytes = options.memory_bytes;
    order_claim(order, START_RESUME,
                room_for(1, options.cpus, options.memory_bytes, order->tenant->wishes.disk_bytes),
                resume_in_room);
}

static void connect_to(struct order *order) {
    struct tenant *tenant = order->tenant;
    if (tenant->state == TENANT_PAUSED && !order->only_extends) {
        resume(order);
        return;
    }
    if (!order_needs_running(order)) return;
    int64_t wanted_ms = order->lifetime_ms ? time_now_ms() + (int64_t)order->lifetime_ms : INT64_MAX;
    if (tenant->ends_ms && tenant->ends_ms < wanted_ms) lifecycle_set_lifetime(tenant, order->lifetime_ms);
    order_store(order);
}

void order_connect(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, connect_to);
}

static void wake(struct order *order) {
    struct tenant *tenant = order->tenant;
    order->lifetime_ms = tenant_next_lifetime_ms(tenant);
    /* A boot would lose its processes, which only its owner may decide. */
    if (tenant->state == TENANT_PAUSED && tenant->wishes.auto_resume && tenant->has_memory)
        resume(order);
    else if (order_needs_running(order))
        order_finish(order, NULL);
}

void order_wake(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, wake);
}

/* ---- Fork ---- */

static void free_forks(struct outcome_of_fork *forks, size_t count) {
    for (size_t i = 0; forks && i < count; i++) {
        tenant_release(forks[i].copy);
        free(forks[i].failure);
    }
    free(forks);
}

static void on_copy_launched(struct order *order, struct tenant *copy, const struct error *failure) {
    struct outcome_of_fork *forks = order->forks;
    size_t count = order->count;
    for (size_t i = 0; failure && i < count; i++)
        if (forks[i].copy == copy) forks[i].failure = strdup(failure->message);
    if (--order->unlaunched > 0) return;
    order_finish(order, NULL);
    free_forks(forks, count);
}

static struct outcome_of_fork *new_forks(const struct order *order, struct error *err) {
    const struct tenant *source = order->tenant;
    struct outcome_of_fork *forks = calloc(order->count, sizeof *forks);
    struct wishes wishes = source->wishes;
    json_auto_t *licence = licence_for_copy(source->wishes.licence);
    wishes.licence = licence;
    wishes.lifetime_ms = order->lifetime_ms;
    *err = NO_MEMORY;
    for (size_t i = 0; forks && i < order->count; i++)
        if (!(forks[i].copy = tenant_new(source->service, source->owner, order->payer, &wishes, err)))
            free_forks(TAKE(forks), i);
    return forks;
}

static void fork_in_room(struct order *order) {
    struct tenant *source = order->tenant;
    struct kiln_sandbox_options options = lifecycle_options(source);
    kiln_sandbox *sandboxes[MAX_FORKS];
    struct error err;
    kiln_error cause;
    if (tenant_check(source, &err) < 0 || tenants_check_count(source->service, order->count, &err) < 0 ||
        !(order->forks = new_forks(order, &err))) {
        admission_give_back(&source->service->admission, order->claim.room);
        order_finish(order, &err);
        return;
    }
    if (kiln_sandbox_fork(source->sandbox, &options, order->count, sandboxes, &cause) < 0) {
        free_forks(TAKE(order->forks), order->count);
        give_up(order, &cause);
        return;
    }
    order->on_launched = on_copy_launched;
    order->unlaunched = order->count;
    json_t *ids = json_array();
    for (size_t i = 0; i < order->count; i++) {
        lifecycle_launch(order->forks[i].copy, sandboxes[i], order);
        json_array_append_new(ids, json_string(order->forks[i].copy->id));
    }
    tenant_audit(source, order->actor, TENANT_KIND, "fork", json_pack("{so}", "copies", ids));
}

static void fork_tenant(struct order *order) {
    if (order_needs_running(order))
        order_claim(order, START_FORK, tenant_room(order->tenant, order->count), fork_in_room);
}

void order_fork(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, fork_tenant);
}
