#include "host/service/cells.h"

#include "host/service/gate.h"
#include "host/service/label.h"
#include "host/service/lifecycle.h"
#include "host/store/audit_cell.h"
#include "protocol/base/cleanup.h"

/* Stands between the library and whoever gave the order. */
struct witness {
    struct tenant *tenant;
    struct cell_log *log;
    struct kiln_cell_options theirs;
    kiln_cell *cell;
    struct hearing hearing;
    struct list in_tenant;
};

static void on_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    const struct witness *witness = data;
    cell_log_output(witness->log, from, (struct bytes){(const uint8_t *)text, len});
    if (witness->theirs.on_output) witness->theirs.on_output(cell, from, text, len, witness->theirs.data);
}

static void on_display(kiln_cell *cell, const struct kiln_display *display, void *data) {
    const struct witness *witness = data;
    cell_log_display(witness->log, display);
    if (witness->theirs.on_display) witness->theirs.on_display(cell, display, witness->theirs.data);
}

static void on_notice(kiln_cell *cell, const char *notice, void *data) {
    const struct witness *witness = data;
    if (witness->theirs.on_notice) witness->theirs.on_notice(cell, notice, witness->theirs.data);
}

static void tell_refusal(void *data, const char *message) {
    const struct witness *witness = data;
    on_notice(witness->cell, message, data);
}

void cells_tell_refusals(struct tenant *tenant) {
    LIST_EACH (struct witness, witness, &tenant->cells, in_tenant)
        hearing_catch_up(&witness->hearing, tenant, tell_refusal, witness);
}

static void on_done(kiln_cell *cell, const struct kiln_cell_result *result, void *data) {
    AUTO_FREE struct witness *witness = data;
    list_remove(&witness->in_tenant);
    hearing_end(&witness->hearing);
    cell_log_close(witness->log, result);
    if (witness->theirs.on_done) witness->theirs.on_done(cell, result, witness->theirs.data);
    tenant_release(witness->tenant);
}

int tenant_run_cell(struct tenant *tenant, const struct cell_order *order, kiln_cell **cell,
                    struct error *err) {
    const struct terms *terms = tenant->service->terms;
    AUTO(variables_free) char **lasting_env = NULL;
    AUTO(variables_free) char **env = NULL;
    if (tenant_check(tenant, err) < 0 || service_check_load(tenant->service, err) < 0 ||
        variables_make(&lasting_env, tenant, NULL, err) < 0 ||
        variables_make(&env, NULL, order->env, err) < 0)
        return -1;
    AUTO_FREE struct witness *witness = malloc(sizeof *witness);
    if (!witness) return error_no_memory(err);

    struct kiln_cell_options options = order->cell;
    options.size = sizeof options;
    options.env = (const char *const *)env;
    options.lasting_env = (const char *const *)lasting_env;
    options.soft_timeout_ms = OR_DEFAULT(options.soft_timeout_ms, tenant->wishes.soft_timeout_ms);
    options.refused_modules = terms->refused_modules;
    options.refused_calls = terms->refused_calls;
    options.on_output = on_output;
    options.on_display = on_display;
    options.on_notice = on_notice;
    options.on_done = on_done;
    options.data = witness;
    kiln_error cause;
    if (kiln_cell_run(tenant->sandbox, &options, cell, &cause) < 0) return error_import(err, &cause);

    struct audit_event who = {.owner = tenant->owner, .actor = order->actor, .sandbox = tenant->id};
    *witness =
        (struct witness){tenant_hold(tenant), cell_log_open(tenant->service->clerk, who, *cell, &options),
                         order->cell, *cell, .hearing = hearing_begin(tenant)};
    list_append(&tenant->cells, &TAKE(witness)->in_tenant);
    return 0;
}

bool tenant_explains_cell(struct tenant *tenant, const struct kiln_cell_result *result, struct error *err) {
    return lifecycle_explains(tenant, &(struct kiln_result){result->reason, .error = result->error}, err);
}
