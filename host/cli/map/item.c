#include "host/cli/map/item.h"

#include "host/cli/map/artifacts.h"
#include "host/cli/map/json_text.h"
#include "host/cli/map/line_settings.h"
#include "host/cli/report.h"
#include "host/cli/status.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

/* ---- From its line ---- */

struct item *item_new(const struct line *line) {
    struct item *item = calloc(1, sizeof *item);
    if (item) item->line = line->number;
    return item;
}

static int copy_words(struct words *copy, const struct words *words, struct error *err) {
    for (size_t i = 0; i < words->count; i++)
        if (words_append(copy, words->items[i], err) < 0) return -1;
    return 0;
}

static int inherit_settings(struct settings *own, const struct settings *common, struct error *err) {
    *own = (struct settings){.sandbox = common->sandbox, .job = common->job, .map = common->map};
    return copy_words(&own->env, &common->env, err) < 0 ? -1 : copy_words(&own->gets, &common->gets, err);
}

static int keep_input(struct item *item, struct bytes json, struct error *err) {
    if (json.len == 0) json = (struct bytes){(const uint8_t *)"null", strlen("null")};
    if (!buffer_reserve(&item->input, json.len + 1)) return error_no_memory(err);
    buffer_append(&item->input, json.data, json.len);
    return buffer_append(&item->input, "\n", 1);
}

static int plan_copies(struct item *item, const struct task *task, struct error *err) {
    if (copy_plan_make(&item->puts, COPY_PUT, &item->settings.puts, err) < 0) return -1;
    if (item->settings.gets.count == 0) return 0;
    char *folder;
    if (asprintf(&folder, "%s/%" PRIu64, task->artifacts, item->line) < 0) return error_no_memory(err);
    item->folder = folder;
    return artifacts_plan(&item->gets, folder, &item->settings.gets, err);
}

static int read_line(struct item *item, const struct line *line, const struct task *task, struct error *err) {
    if (line->is_too_long) {
        error_format(err, E2BIG, "it is longer than %llu MiB", LINE_MAX_BYTES / MIB);
        return error_remedy(err, "leave its data in a file, and have the line put that");
    }
    if (json_text_check(line->text, err) < 0 || inherit_settings(&item->settings, task->settings, err) < 0)
        return -1;
    bool has_settings = task->settings->map.with_settings;
    struct bytes json = has_settings ? json_text_member(line->text, "item") : line->text;
    if (keep_input(item, json, err) < 0) return -1;
    if (has_settings && (line_settings_apply(item, line->text, json, err) < 0 ||
                         task_check_settings(task, &item->settings, err) < 0))
        return -1;
    return plan_copies(item, task, err);
}

void item_read(struct item *item, const struct line *line, const struct task *task) {
    struct error err;
    if (read_line(item, line, task, &err) < 0) item_fail(item, KILN_FAILED, STATUS_FAILED, &err);
}

struct bytes item_json(const struct item *item) {
    struct bytes input = buffer_bytes(&item->input);
    return (struct bytes){input.data, input.len ? input.len - 1 : 0};
}

size_t item_weight_bytes(const struct item *item) {
    const struct attempt *last = &item->last;
    return item->input.len + item->result.len + last->out.bytes.len + last->err.bytes.len +
           strlen(OR_DEFAULT(last->value, ""));
}

void item_free(struct item *item) {
    if (!item) return;
    item_forget_attempt(item);
    buffer_free(&item->input);
    buffer_free(&item->result);
    settings_free(&item->settings);
    copy_plan_free(&item->puts);
    copy_plan_free(&item->gets);
    json_decref(item->files);
    json_decref(item->words);
    free(item->folder);
    free(item);
}

/* ---- Its attempts ---- */

void item_fail(struct item *item, enum kiln_reason reason, int exit_code, const struct error *err) {
    struct outcome *outcome = &item->last.outcome;
    if (!outcome->error.message[0]) outcome->error = *err;
    if (item_has_failed(item)) return;
    outcome->result.reason = reason;
    outcome->result.exit_code = exit_code;
}

bool item_has_failed(const struct item *item) {
    return item->last.outcome.result.exit_code != 0;
}

void item_keep_output(struct item *item, enum kiln_output from, struct bytes output) {
    struct kept_output *kept = from == KILN_STDOUT ? &item->last.out : &item->last.err;
    size_t most = item->settings.map.kept_output_bytes, total = kept->bytes.len + output.len;
    size_t excess = total - MIN(total, most);
    size_t len = from == KILN_STDOUT ? output.len - excess : output.len;
    if (len > 0 && buffer_append(&kept->bytes, output.data, len) < 0)
        item_fail(item, KILN_FAILED, STATUS_FAILED, &NO_MEMORY);
    if (kept->bytes.len > most) buffer_consume(&kept->bytes, kept->bytes.len - most);
    kept->omitted_bytes += excess;
}

void item_forget_attempt(struct item *item) {
    struct attempt *last = &item->last;
    free(last->outcome.console);
    json_decref(last->outcome.refused);
    buffer_free(&last->out.bytes);
    buffer_free(&last->err.bytes);
    free(last->value);
    json_decref(last->exception);
    *last = (struct attempt){0};
}

/* ---- Its result ---- */

static json_t *describe_folder(const struct item *item) {
    if (!item->folder || !item->last.has_run || access(item->folder, F_OK) < 0) return json_null();
    return value_of_text(item->folder);
}

static char *describe_attempt(const struct item *item) {
    const struct attempt *last = &item->last;
    const struct member members[] = {
        {"exception", last->exception ? json_incref(last->exception) : json_null()},
        {"stdout", value_of_bytes(buffer_bytes(&last->out.bytes))},
        {"stderr", value_of_bytes(buffer_bytes(&last->err.bytes))},
        {"stdout_omitted_bytes", value_of_count(last->out.omitted_bytes)},
        {"stderr_omitted_bytes", value_of_count(last->err.omitted_bytes)},
        {"artifacts", describe_folder(item)},
        {"attempts", value_of_count(item->attempts)},
        {"sandbox", value_of_text(last->sandbox[0] ? last->sandbox : NULL)},
        {"job", last->job ? value_of_count(last->job) : json_null()},
    };
    json_auto_t *object = value_of_members(members, COUNT_OF(members));
    return json_dumps(object, JSON_EMBED | JSON_ENSURE_ASCII);
}

/* The item and the value go in as text, so that their numbers keep every digit. */
int item_write_result(struct item *item, struct error *err) {
    AUTO_FREE char *attempt = describe_attempt(item), *report = report_format(&item->last.outcome);
    struct bytes json = item_json(item);
    char *result;
    int len =
        !attempt || !report
            ? -1
            : asprintf(&result,
                       "{\"line\": %" PRIu64 ", \"ok\": %s, \"item\": %.*s, \"value\": %s, %s, "
                       "\"report\": %.*s}\n",
                       item->line, item_has_failed(item) ? "false" : "true", (int)OR_DEFAULT(json.len, 4),
                       json.len ? (const char *)json.data : "null", OR_DEFAULT(item->last.value, "null"),
                       attempt, (int)strcspn(report, "\n"), report);
    if (len < 0) return error_no_memory(err);
    item->result = (struct buffer){.memory = (uint8_t *)result, .capacity = (size_t)len, .len = (size_t)len};
    return 0;
}
