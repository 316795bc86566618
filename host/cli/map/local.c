/* The venue of a map that starts its own sandboxes, and so also keeps their log. */
#include "host/cli/library.h"
#include "host/cli/map/berth.h"
#include "host/cli/map/meter.h"
#include "host/cli/status.h"
#include "host/store/values.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>

static uint64_t spare_memory_bytes(void) {
    char text[4 * KIB];
    read_text_at(AT_FDCWD, "/proc/meminfo", text, sizeof text);
    uint64_t available = OR_DEFAULT(text_number_after(text, "MemAvailable:") * KIB, uv_get_total_memory());
    return MIN(available, OR_DEFAULT(uv_get_constrained_memory(), available)) / 10 * 9;
}

static int measure(struct site *site, struct kiln_sandbox_options *options, struct error *err) {
    kiln_error cause;
    return kiln_sandbox_measure(site->broker, options, &cause) < 0 ? library_error(err, &cause) : 0;
}

static int open_broker(struct site *site, struct kiln_sandbox_options *sized, struct capacity *capacity,
                       struct error *err) {
    kiln_error cause;
    if (library_open(&site->broker, err) < 0) return -1;
    if (kiln_sandbox_prepare(site->broker, sized, site->task->settings->quiet ? -1 : STDERR_FILENO, &cause) <
        0)
        return library_error(err, &cause);
    *capacity = (struct capacity){uv_available_parallelism(), spare_memory_bytes()};
    return measure(site, sized, err);
}

/* ---- A sandbox's end ---- */

static void log_end(struct berth *berth) {
    struct clerk *clerk = berth->site->logbook.clerk;
    kiln_sandbox *sandbox = berth->stay.sandbox;
    if (clerk)
        audit_end(clerk, kiln_sandbox_id(sandbox), 0,
                  json_pack("{so so}", "origin", value_of_text(kiln_sandbox_origin(sandbox)), "result",
                            value_of_result(&berth->stay.last_result)));
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct berth *berth = data;
    if (berth->outfit.is_pending) {
        item_fail(berth->item, KILN_FAILED, STATUS_FAILED, OUTFIT_TOO_LATE);
        berth->stay.is_awaited = true;
    }
    log_end(berth);
    /* A console is masked by the secrets that are still held. */
    stay_note_loss(berth, end);
    outfit_close(&berth->outfit);
    stay_note_end(berth);
}

static void end(struct berth *berth) {
    kiln_sandbox_close(berth->stay.sandbox);
}

static int set_lifetime(struct berth *berth) {
    return kiln_sandbox_set_lifetime(berth->stay.sandbox, berth->item->settings.sandbox.lifetime_ms, NULL);
}

/* ---- Its beginning ---- */

static void log_beginning(struct berth *berth) {
    const struct kiln_sandbox_options *options = &berth->item->settings.sandbox;
    kiln_sandbox *sandbox = berth->stay.sandbox;
    json_t *detail =
        json_pack("{si ss sI sI sI}", "host_pid", getpid(), "backend", kiln_sandbox_backend(sandbox), "cpus",
                  options->cpus, "memory_bytes", options->memory_bytes, "disk_bytes", options->disk_bytes);
    logbook_record(&berth->site->logbook,
                   (struct audit_event){.kind = "sandbox",
                                        .sandbox = kiln_sandbox_id(sandbox),
                                        .text = options->rootfs ?: options->snapshot ?: options->image ?: "base",
                                        .detail = detail,
                                        .is_open = true});
}

static void note_origin(kiln_sandbox *sandbox, void *data) {
    struct outcome *outcome = &((struct berth *)data)->item->last.outcome;
    snprintf(outcome->origin, sizeof outcome->origin, "%s", kiln_sandbox_origin(sandbox));
}

static int create(struct berth *berth, kiln_error *cause) {
    struct kiln_sandbox_options options = berth->item->settings.sandbox;
    options.on_ready = note_origin;
    options.on_end = on_end;
    options.data = berth;
    kiln_sandbox *sandbox;
    if (kiln_sandbox_create(berth->site->broker, &options, &sandbox, cause) < 0) return -1;
    berth->stay.sandbox = sandbox;
    log_beginning(berth);
    return 0;
}

static void name_sandbox(struct berth *berth) {
    struct attempt *last = &berth->item->last;
    if (berth->stay.item_count > 0) note_origin(berth->stay.sandbox, berth);
    snprintf(last->sandbox, sizeof last->sandbox, "%s", kiln_sandbox_id(berth->stay.sandbox));
    snprintf(last->outcome.backend, sizeof last->outcome.backend, "%s",
             kiln_sandbox_backend(berth->stay.sandbox));
    /* It borrows the site's logbook, and so is never closed. */
    berth->log = (struct run_log){.logbook = berth->site->logbook, .settings = &berth->item->settings};
    memcpy(berth->log.sandbox, last->sandbox, sizeof last->sandbox);
}

static void on_outfitted(void *data, const struct error *failure) {
    struct berth *berth = data;
    if (failure) item_fail(berth->item, KILN_FAILED, STATUS_FAILED, failure);
    berth_go_on(berth);
}

static bool outfit_sandbox(struct berth *berth, size_t round) {
    struct outfit *outfit = &berth->outfit;
    if (round == 0) name_sandbox(berth);
    berth->refusal_mark = outfit->refusals.mark;
    if (round > 0 || outfit->permit) return false;
    struct site *site = berth->site;
    *outfit = (struct outfit){&site->permit,
                              &site->logbook,
                              .runs_cells = !site->task->argv,
                              .user = berth->item->settings.job.user,
                              .make_way = meter_clear,
                              .on_ready = on_outfitted,
                              .data = berth};
    struct error err;
    if (outfit_open(outfit, site->broker, berth->stay.sandbox, &err) < 0)
        item_fail(berth->item, KILN_FAILED, STATUS_FAILED, &err);
    return outfit->is_pending;
}

/* ---- What is done in it ---- */

static void on_writable(kiln_job *job, void *data) {
    struct berth *berth = data;
    struct bytes input = berth->input;
    berth->fed_bytes += kiln_job_write(job, input.data + berth->fed_bytes, input.len - berth->fed_bytes);
    if (berth->fed_bytes == input.len) kiln_job_close_input(job);
}

static void begin_feeding(struct berth *berth, kiln_job *job) {
    berth->fed_bytes = 0;
    on_writable(job, berth);
}

static int run_command(struct berth *berth, const struct kiln_job_options *wanted, kiln_error *cause) {
    struct kiln_job_options options = *wanted;
    options.leases = outfit_leases(&berth->outfit);
    options.on_writable = on_writable;
    kiln_job *job;
    if (kiln_job_start(berth->stay.sandbox, &options, &job, cause) < 0) return -1;
    berth->item->last.job = kiln_job_id(job);
    run_log_command(&berth->log, job, options.argv);
    begin_feeding(berth, job);
    return 0;
}

static int use_file(struct berth *berth, enum file_deed deed, const struct kiln_file_options *wanted,
                    kiln_error *cause) {
    static kiln_file_call *const calls[] = {[FILE_PUT] = kiln_file_put,
                                            [FILE_GET] = kiln_file_get,
                                            [FILE_WRITE] = kiln_file_write,
                                            [FILE_STAT] = kiln_file_stat,
                                            [FILE_REMOVE] = kiln_file_remove};
    struct kiln_file_options options = *wanted;
    if (deed == FILE_WRITE) options.on_writable = on_writable;
    if (deed == FILE_REMOVE) options.flags = KILN_FILE_RECURSIVE;
    kiln_job *job;
    if (calls[deed](berth->stay.sandbox, &options, &job, cause) < 0) return -1;
    if (deed == FILE_WRITE) begin_feeding(berth, job);
    return 0;
}

static int open_context(struct berth *berth, const struct kiln_context_options *options, kiln_error *cause) {
    return kiln_context_create(berth->stay.sandbox, options, cause);
}

static int run_cell(struct berth *berth, const struct kiln_cell_options *options, const char *logged,
                    kiln_error *cause) {
    kiln_cell *cell;
    if (kiln_cell_run(berth->stay.sandbox, options, &cell, cause) < 0) return -1;
    berth->item->last.job = kiln_cell_id(cell);
    struct kiln_cell_options shown = *options;
    shown.code = logged;
    berth->cell_log = run_log_cell(&berth->log, cell, &shown);
    return 0;
}

const struct venue venue_local = {
    .make_permit = permit_make,
    .open = open_broker,
    .measure = measure,
    .create = create,
    .outfit = outfit_sandbox,
    .set_lifetime = set_lifetime,
    .end = end,
    .run_command = run_command,
    .use_file = use_file,
    .open_context = open_context,
    .run_cell = run_cell,
};
