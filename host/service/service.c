#include "host/service/service.h"

#include "host/service/budgets/ledger.h"
#include "host/service/builds/yard.h"
#include "host/service/drain.h"
#include "host/service/gate.h"
#include "host/service/lifecycle.h"
#include "host/service/recovery.h"
#include "host/service/revising.h"
#include "host/service/webhook.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#define DEFAULT_LIFETIME_MS (5 * 60 * 1000ULL)

int error_import(struct error *err, const kiln_error *cause) {
    error_format(err, cause->code, "%s", cause->message);
    return error_remedy(err, "%s", cause->remedy);
}

int random_text(char *text, size_t size, struct error *err) {
    if (getrandom(text, size, 0) != (ssize_t)size) return error_errno(err, "draw random bytes");
    for (size_t i = 0; i < size; i++) text[i] = "0123456789abcdef"[text[i] & 15];
    text[size - 1] = '\0';
    return 0;
}

void service_note(const struct service *service, const char *format, ...) {
    char line[1200];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    service->events->on_note(service->data, line);
}

/* ---- The operator's terms ---- */

static const struct template_terms *terms_of(const struct service *service, const char *image) {
    for (size_t i = 0; image && i < service->terms->template_count; i++)
        if (strcmp(service->terms->templates[i].name, kiln_image_name(image)) == 0)
            return &service->terms->templates[i];
    return NULL;
}

void service_apply_terms(const struct service *service, struct kiln_sandbox_options *options) {
    const struct template_terms *template = terms_of(service, options->image);
    options->backend = service->terms->backend;
    if (!template) return;
    options->cpus = OR_DEFAULT(options->cpus, template->cpus);
    options->memory_bytes = OR_DEFAULT(options->memory_bytes, template->memory_bytes);
    options->disk_bytes = OR_DEFAULT(options->disk_bytes, template->disk_bytes);
}

uint64_t service_default_soft_timeout_ms(const struct service *service, const char *image) {
    const struct template_terms *template = terms_of(service, image);
    return template ? template->soft_timeout_ms : service->terms->soft_timeout_ms;
}

int service_check_lifetime(const struct service *service, uint64_t *lifetime_ms, struct error *err) {
    uint64_t allowed_ms = MIN(service->terms->max_lifetime_ms, LONGEST_TIME_MS),
             most_ms = OR_DEFAULT(allowed_ms, LONGEST_TIME_MS);
    *lifetime_ms = OR_DEFAULT(*lifetime_ms, allowed_ms);
    if (*lifetime_ms <= most_ms) return 0;
    error_format(err, EINVAL, "a sandbox may live for at most %" PRIu64 " s from now (--max-lifetime)",
                 most_ms / 1000);
    return error_remedy(err, "ask for less, and extend it later");
}

uint64_t service_default_lifetime_ms(const struct service *service) {
    return MIN(DEFAULT_LIFETIME_MS, OR_DEFAULT(service->terms->max_lifetime_ms, UINT64_MAX));
}

int service_check_bridge(const struct service *service, const char *bridge, struct error *err) {
    if (!bridge) return 0;
    for (const char *const *listed = service->terms->bridges; listed && *listed; listed++)
        if (strcmp(*listed, bridge) == 0) return 0;
    error_format(err, EPERM, "this server gives no sandbox a card on the bridge \"%.100s\"", bridge);
    return error_remedy(err, "its operator can allow that, with `kiln serve --bridges NAME`");
}

int service_check_load(const struct service *service, struct error *err) {
    if (!clerk_is_behind(service->clerk)) return 0;
    error_format(err, EAGAIN, "the server's disk is not keeping up with its audit log");
    return error_remedy(err, "try again shortly");
}

/* ---- Templates ---- */

static void on_pool_change(kiln_pool *pool, const struct kiln_pool_status *status, void *data) {
    (void)pool;
    struct served_template *template = data;
    if (status->error && !template->is_failing)
        service_note(template->service, "the pool of %s cannot be refilled: %s", template->options.image,
                     status->error->message);
    template->is_failing = status->error;
    template->status = (struct kiln_pool_status){status->ready, status->starting, status->target, NULL};
}

static int open_template(struct service *service, size_t index, int progress_fd, struct error *err) {
    const struct template_terms *terms = &service->terms->templates[index];
    struct served_template *template = &service->templates[index];
    struct kiln_sandbox_options *options = &template->options;
    *template = (struct served_template){{sizeof *options, .image = terms->name}, .service = service};
    service_apply_terms(service, options);

    struct kiln_pool_options pool = {
        sizeof pool,     options, terms->pool_min, terms->pool_max, .on_change = on_pool_change,
        .data = template};
    kiln_error cause;
    if (kiln_sandbox_prepare(service->broker, options, progress_fd, &cause) == 0 &&
        kiln_sandbox_measure(service->broker, options, &cause) == 0 &&
        (!terms->pool_max || kiln_pool_open(service->broker, &pool, &template->pool, &cause) == 0))
        return 0;
    error_import(err, &cause);
    error_format_context(err, "the template %s", terms->name);
    if (!terms->is_optional) return -1;
    service_note(service, "%s; serving without it. To skip it, start with --templates base", err->message);
    template->is_missing = true;
    return 0;
}

static void note_capacity(const struct service *service, uint64_t descriptors) {
    const struct kiln_sandbox_options *first = &service->templates[0].options;
    struct room all = service->admission.capacity;
    struct room each = room_for(1, first->cpus, first->memory_bytes, first->disk_bytes);
    uint64_t count = MIN(MIN(all.sandboxes, all.cpus / each.cpus),
                         MIN(all.memory_bytes / each.memory_bytes, all.disk_bytes / each.disk_bytes));
    service_note(service,
                 "there is room for %" PRIu64 " sandboxes of %s (%" PRIu64 " vCPU, %llu MiB) at once", count,
                 first->image, first->cpus, first->memory_bytes / MIB);
    const char *backend = kiln_backend_choose(service->terms->backend, NULL);
    uint64_t descriptors_a_connection = backend && strcmp(backend, "firecracker") == 0 ? 4 : 2;
    uint64_t fitting = descriptors / descriptors_a_connection / MAX(count, 1);
    if (gate_is_offered(service) && fitting < service->terms->network.max_connections)
        service_note(service,
                     "warning: that many can run the server out of descriptors; raise `ulimit -Hn`, or set "
                     "--max-outbound %" PRIu64,
                     fitting);
}

/* ---- Opening and closing ---- */

static void on_store_failure(void *data, const struct error *failure) {
    service_note(data, "%s", failure->message);
}

int service_open(struct service *service, uint64_t descriptors, int progress_fd, struct error *err) {
    const char *home = kiln_broker_home(service->broker);
    struct clerk_options keeping = service->terms->audit;
    keeping.on_failure = on_store_failure;
    keeping.is_patient = true;
    keeping.data = service;
    service->holds = 1;
    list_init(&service->tenants);
    list_init(&service->ended);
    list_init(&service->drains);

    if (keyring_open(home, &service->keyring, err) < 0 ||
        clerk_open(service->loop, home, &keeping, &service->clerk, err) < 0 ||
        webhook_open(service, err) < 0 || ledger_open(service, err) < 0)
        return -1;
    for (size_t i = 0; i < service->terms->template_count; i++)
        if (open_template(service, i, progress_fd, err) < 0) return -1;
    if (admission_open(&service->admission, service->loop, service->terms, home, descriptors, err) < 0)
        return -1;
    if (service->terms->template_count) note_capacity(service, descriptors);
    if (yard_open(service, err) < 0) return -1;
    return revising_open(service, err) < 0 ? -1 : recovery_begin(service, err);
}

void service_hold(struct service *service) {
    service->holds++;
}

void service_release(struct service *service) {
    if (--service->holds > 0) return;
    if (service->clerk) clerk_close(service->clerk);
    if (service->keyring) keyring_close(service->keyring);
    json_decref(service->keepsakes);
    yard_free(service->yard);
    ledger_free(service->ledger);
    service->events->on_closed(service->data);
}

static void let_go_of_all(struct list *tenants) {
    while (!list_is_empty(tenants)) lifecycle_let_go(CONTAINER_OF(tenants->next, struct tenant, in_service));
}

void service_close(struct service *service) {
    service->is_closing = true;
    for (size_t i = 0; i < MAX_TEMPLATES; i++) kiln_pool_close(TAKE(service->templates[i].pool));
    service_undrain(service);
    ledger_close(service);
    revising_close(service);
    yard_close(service->yard);
    admission_close(&service->admission, &STOPPING_ERROR);
    let_go_of_all(&service->tenants);
    let_go_of_all(&service->ended);
    webhook_close(service);
    service_release(service);
}
