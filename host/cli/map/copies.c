/* The steps that move an item's files in and out. */
#include "host/cli/map/berth.h"

#include "host/cli/map/artifacts.h"
#include "host/cli/status.h"
#include "host/store/values.h"

/* The slowest pace at which a put still counts as moving. */
#define PUT_MS_PER_MIB 1000
#define PUT_MS_PER_ENTRY 50

static struct kiln_file_options file_options(struct berth *berth, const char *path, kiln_done_cb on_done) {
    return (struct kiln_file_options){.size = sizeof(struct kiln_file_options),
                                      .path = path,
                                      .user = berth->item->settings.job.user,
                                      .timeout_ms = berth_limit_ms(berth),
                                      .on_done = on_done,
                                      .data = berth};
}

static void allow_for(struct kiln_file_options *options, uint64_t bytes, uint64_t entries) {
    if (options->timeout_ms) options->timeout_ms += bytes / MIB * PUT_MS_PER_MIB + entries * PUT_MS_PER_ENTRY;
}

static bool start(struct berth *berth, enum file_deed deed, const struct kiln_file_options *options) {
    kiln_error cause;
    return berth->site->venue->use_file(berth, deed, options, &cause) == 0 || berth_refuse(berth, &cause);
}

static void fail(struct berth *berth, const struct outcome *outcome) {
    enum kiln_reason reason = outcome->result.reason;
    berth->stay.is_spent |= reason != KILN_FAILED;
    item_fail(berth->item, reason, STATUS_FAILED, &outcome->error);
}

/* ---- Puts and gets ---- */

static void on_copied(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct berth *berth = data;
    struct outcome outcome;
    outcome_of_job(&outcome, result);
    run_log_copy(&berth->log, berth->copy, &outcome);
    if (result->exit_code != 0) {
        if (result->reason == KILN_TIMEOUT)
            error_format_remedy(&outcome.error, "a longer --grace gives copies more time");
        copy_plan_blame(berth->copy, &outcome.error);
        fail(berth, &outcome);
    }
    berth_go_on(berth);
}

static bool copy_next(struct berth *berth, const struct copy_plan *plan, size_t round) {
    if (round >= plan->count) return false;
    const struct planned_copy *copy = berth->copy = &plan->copies[round];
    struct kiln_file_options options = file_options(berth, copy->guest_path, on_copied);
    options.other_path = copy->host_path;
    allow_for(&options, copy->bytes, copy->entries);
    return start(berth, copy->direction == COPY_PUT ? FILE_PUT : FILE_GET, &options);
}

bool copies_put_common(struct berth *berth, size_t round) {
    return berth->stay.item_count == 0 && copy_next(berth, &berth->site->task->puts, round);
}

bool copies_put_own(struct berth *berth, size_t round) {
    return copy_next(berth, &berth->item->puts, round);
}

bool copies_get(struct berth *berth, size_t round) {
    return copy_next(berth, &berth->item->gets, round);
}

/* ---- A line's "files" ---- */

static void on_written(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct berth *berth = data;
    const char *path = json_object_iter_key(berth->file);
    json_t *detail = json_pack("{ss so so}", "action", "write", "bytes", value_of_count(berth->fed_bytes),
                               "result", value_of_result(result));
    logbook_record(
        &berth->site->logbook,
        (struct audit_event){.kind = "file", .sandbox = berth->log.sandbox, .text = path, .detail = detail});
    if (result->exit_code != 0) {
        struct outcome outcome;
        outcome_of_job(&outcome, result);
        error_format_context(&outcome.error, "\"files\"");
        fail(berth, &outcome);
    }
    berth_go_on(berth);
}

bool copies_write_files(struct berth *berth, size_t round) {
    json_t *files = berth->item->files;
    berth->file = round == 0 ? json_object_iter(files) : json_object_iter_next(files, berth->file);
    if (!berth->file) return false;
    struct kiln_file_options options = file_options(berth, json_object_iter_key(berth->file), on_written);
    const json_t *text = json_object_iter_value(berth->file);
    berth->input = (struct bytes){(const uint8_t *)json_string_value(text), json_string_length(text)};
    allow_for(&options, berth->input.len, 0);
    return start(berth, FILE_WRITE, &options);
}

/* ---- So that no item gets what another has made ----
 *
 * In a sandbox that is shared, what an item has got is then removed. A path that was there before the item
 * belongs to the image, to a --put or to an earlier item, and so that item has a sandbox to itself. */

static bool start_on_get(struct berth *berth, size_t round, enum file_deed deed, kiln_done_cb on_done) {
    const struct item *item = berth->item;
    if (round >= item->gets.count || item->settings.map.per_sandbox == 1 || berth->stay.is_spent)
        return false;
    struct kiln_file_options options = file_options(berth, item->gets.copies[round].guest_path, on_done);
    kiln_error ignored;
    if (berth->site->venue->use_file(berth, deed, &options, &ignored) == 0) return true;
    berth->stay.is_spent = true;
    return false;
}

static bool was_missing(const struct kiln_result *result) {
    return result->reason == KILN_FAILED && result->error && result->error->code == ENOENT;
}

static void on_probed(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct berth *berth = data;
    berth->stay.is_spent |= !was_missing(result);
    if (berth->stay.is_spent && berth->stay.item_count > 0)
        berth_start_over(berth);
    else
        berth_go_on(berth);
}

bool copies_probe(struct berth *berth, size_t round) {
    return start_on_get(berth, round, FILE_STAT, on_probed);
}

static void on_swept(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct berth *berth = data;
    berth->stay.is_spent |= result->exit_code != 0 && !was_missing(result);
    berth_go_on(berth);
}

bool copies_sweep(struct berth *berth, size_t round) {
    return start_on_get(berth, round, FILE_REMOVE, on_swept);
}

static int clear_folder(struct item *item, struct error *err) {
    if (artifacts_clear(item->folder) == 0) return 0;
    return error_errno(err, "remove what an earlier attempt left in %s", item->folder);
}

bool copies_clear(struct berth *berth, size_t round) {
    return berth->item->folder && round == 0 && berth_do_aside(berth, clear_folder);
}
