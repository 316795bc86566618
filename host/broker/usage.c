/* What sandboxes use, as the host sees it. */
#include "host/broker/boundary.h"
#include "host/broker/network/state.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/family.h"

struct survey {
    uv_work_t work;
    kiln_broker *broker;
    struct family family;
    void (*on_done)(void *data);
    void *data;
};

static void read_processes(uv_work_t *work) {
    struct family *family = &CONTAINER_OF(work, struct survey, work)->family;
    if (family_read(family) < 0) family_free(family);
}

/* A process that is reaped during the pass can be missed by it, so a figure never falls. */
static void on_read(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct survey *survey = CONTAINER_OF(work, struct survey, work);
    LIST_EACH (kiln_sandbox, sandbox, &survey->broker->sandboxes, in_broker) {
        struct kept *kept = &sandbox->kept;
        if (vm_is_there(&kept->vm))
            kept->cpu_ms = MAX(kept->cpu_ms, family_cpu_below_ms(&survey->family, kept->vm.keeper));
    }
    family_free(&survey->family);
    survey->on_done(survey->data);
}

int kiln_broker_survey(kiln_broker *broker, void (*on_done)(void *data), void *data, kiln_error *err) {
    if (!on_done) return error_export(&(struct error){EINVAL, "a survey needs an on_done", ""}, err);
    struct survey *survey = malloc(sizeof *survey);
    if (!survey) return error_export(&NO_MEMORY, err);
    *survey = (struct survey){.broker = broker, .on_done = on_done, .data = data};
    uv_queue_work(broker->loop, &survey->work, read_processes, on_read);
    return 0;
}

void kiln_sandbox_usage(kiln_sandbox *sandbox, struct kiln_usage *usage) {
    struct kept *kept = &sandbox->kept;
    if (vm_is_there(&kept->vm)) kept->last_keeper = kept->vm.keeper;
    struct kiln_usage found = {usage->size, (uint64_t)kept->last_keeper, kept->cpu_ms, 0, 0};
    if (sandbox->network) outbound_count(sandbox->network, &found.sent_bytes, &found.received_bytes);
    memcpy(usage, &found, MIN(usage->size, sizeof found));
}
