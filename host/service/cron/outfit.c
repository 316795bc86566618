#include "host/service/cron/outfit.h"

#include "host/disk/members.h"
#include "host/service/builds/catalogue.h"
#include "host/service/cron/diary.h"
#include "host/service/keepsakes.h"
#include "host/service/label.h"
#include "host/service/licence.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <string.h>

int outfit_wishes(const struct service *service, const json_t *diary, struct wishes *wishes,
                  struct error *err) {
    const json_t *sandbox = json_object_get(diary, "sandbox");
    *wishes = (struct wishes){
        .cpus = (uint64_t)number_at(sandbox, "cpus"),
        .memory_bytes = (uint64_t)number_at(sandbox, "memory_bytes"),
        .disk_bytes = (uint64_t)number_at(sandbox, "disk_bytes"),
        .lifetime_ms = (uint64_t)number_at(diary, "timeout_ms") + LIFETIME_MARGIN_MS,
        .env = json_object_get(sandbox, "env"),
        .metadata = json_object_get(sandbox, "metadata"),
        .traces = flag_at(sandbox, "trace"),
        .licence = json_object_get(sandbox, "licence"),
        .is_private = true, /* nobody is there to visit its ports */
        .mounts = json_object_get(sandbox, "mounts"),
    };
    if (text_format(wishes->template, sizeof wishes->template, "%s", text_at(sandbox, "template")) < 0)
        return error_set(err, EINVAL, "a template's name may have at most %d bytes", TEMPLATE_NAME_BYTES);
    if (text_format(wishes->devices, sizeof wishes->devices, "%s", text_at(sandbox, "devices")) < 0)
        return error_set(err, EINVAL, "the list of devices is too long");
    if (service_check_lifetime(service, &wishes->lifetime_ms, err) < 0) {
        error_format_context(err, "the timeout is too long");
        return error_remedy(err, "give one that is at least %d s shorter than that",
                            LIFETIME_MARGIN_MS / 1000);
    }
    wishes->retention_ms =
        wishes->lifetime_ms; /* for one that is paused, and moved out of its schedule's reach */
    return service_check_bridge(service, licence_bridge(wishes->licence), err);
}

static int check_template(const struct service *service, const char *owner, const struct wishes *wishes,
                          struct error *err) {
    if (keepsake_find(service, owner, wishes->template)) return 0;
    if (template_find(service->yard, owner, wishes->template))
        return template_resolve(service->yard, owner, wishes->template, err) ? 0 : -1;

    struct kiln_sandbox_options options = {sizeof options, .image = wishes->template, .cpus = wishes->cpus,
                                           .memory_bytes = wishes->memory_bytes,
                                           .disk_bytes = wishes->disk_bytes};
    kiln_error cause;
    service_apply_terms(service, &options);
    if (kiln_sandbox_measure(service->broker, &options, &cause) == 0) return 0;
    if (cause.code != ENOENT && !strpbrk(wishes->template, ":/")) return error_import(err, &cause);
    /* The library's own words would show the server's folders. */
    error_format(err, ENOENT, "there is no template or snapshot of yours called \"%s\"", wishes->template);
    return error_remedy(err, "use \"base\", build it, or have the server's operator add it to --templates");
}

void outfit_vet(struct service *service, const json_t *diary, custody_done *done, void *data) {
    const char *owner = text_at(diary, "owner");
    AUTO(variables_free) char **variables = NULL;
    struct wishes wishes;
    struct error err;
    bool is_sound = outfit_wishes(service, diary, &wishes, &err) == 0 &&
                    licence_check(wishes.licence, &err) == 0 &&
                    variables_make(&variables, NULL, wishes.env, &err) == 0 &&
                    check_template(service, owner, &wishes, &err) == 0;
    /* It never gets a VM, and is only what secrets are vetted for. */
    struct tenant *model = is_sound ? tenant_new(service, owner, NULL, &wishes, &err) : NULL;
    if (model)
        custody_vet(model, model->wishes.licence, NULL, done, data);
    else
        done(data, &err);
    tenant_release(model);
}
