#include "host/broker/create.h"

#include "host/broker/boundary.h"
#include "host/broker/cells/cells.h"
#include "host/broker/pool.h"
#include "host/broker/sandbox.h"
#include "protocol/base/cleanup.h"

struct request {
    struct kiln_sandbox_options options;
    struct blueprint blueprint;
    bool is_background;
};

static void request_close(struct request *request) {
    blueprint_close(&request->blueprint);
}

static int start(kiln_sandbox *sandbox, const void *data, struct error *err) {
    struct request *request = (struct request *)data;
    const struct kiln_sandbox_options *options = &request->options;
    if (options->flags & KILN_SANDBOX_RESUME) {
        if (strlen(options->snapshot) != SANDBOX_ID_LEN)
            return error_set(err, EINVAL, "a paused sandbox resumes only under its own id, not %s",
                             options->snapshot);
        memcpy(sandbox->id, options->snapshot, SANDBOX_ID_LEN);
    }
    if (sandbox_configure(sandbox, options, err) < 0 || kept_init(sandbox, err) < 0) return -1;
    sandbox->kept.is_background = request->is_background;
    sandbox->origin = options->snapshot ? "snapshot" : "boot";
    sandbox->last_job_id = request->blueprint.manifest.last_job_id;
    if (kept_launch(sandbox, &request->blueprint, err) < 0) return -1;
    cells_reserve_ids(sandbox);
    return 0;
}

static int request_open(struct request *request, const kiln_broker *broker,
                        const struct kiln_sandbox_options *given, struct error *err) {
    struct kiln_sandbox_options *options = &request->options;
    if (options_copy(options, sizeof *options, given, err) < 0 ||
        blueprint_make(&request->blueprint, &broker->paths, options, broker->paths.snapshots, err) < 0)
        return -1;
    return sandbox_check_options(options, err);
}

int kiln_sandbox_measure(kiln_broker *broker, struct kiln_sandbox_options *options, kiln_error *err) {
    AUTO(request_close) struct request request = {0};
    struct error fault = {EINVAL, "kiln_sandbox_measure needs options to fill in", ""};
    if (!options || request_open(&request, broker, options, &fault) < 0) return error_export(&fault, err);
    const struct shape *shape = &request.blueprint.make.shape;
    options->cpus = shape->cpus;
    options->memory_bytes = shape->memory_bytes;
    options->disk_bytes = shape->disk_bytes;
    return 0;
}

static int create(kiln_broker *broker, const struct kiln_sandbox_options *given, bool is_background,
                  kiln_sandbox **out, kiln_error *err) {
    AUTO(request_close) struct request request = {.is_background = is_background};
    const struct kiln_sandbox_options *options = &request.options;
    struct error fault;
    if (request_open(&request, broker, given, &fault) < 0) return error_export(&fault, err);

    kiln_sandbox *pooled =
        is_background || request.blueprint.mounts.count ? NULL : pools_take(broker, &request.blueprint.make);
    if (!pooled) return sandbox_new(broker, start, &request, out, err);
    pooled->origin = "pool";
    sandbox_hand_over(pooled, options);
    if (out) *out = pooled;
    return 0;
}

int create_in_background(kiln_broker *broker, const struct kiln_sandbox_options *options,
                         kiln_sandbox **sandbox, kiln_error *err) {
    return create(broker, options, true, sandbox, err);
}

int kiln_sandbox_create(kiln_broker *broker, const struct kiln_sandbox_options *options,
                        kiln_sandbox **sandbox, kiln_error *err) {
    return create(broker, options, false, sandbox, err);
}
