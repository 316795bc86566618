/* `kiln ls`: lists sandboxes, the jobs of one, or snapshots. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define LIST_BYTES 256

/* Ends with dots once there is no more room. */
static void join(char list[static LIST_BYTES], const char *separator, const char *word) {
    size_t len = strlen(list);
    if (text_format(list + len, LIST_BYTES - len, "%s%s", len ? separator : "", word) < 0)
        memcpy(list + LIST_BYTES - sizeof "...", "...", sizeof "...");
}

static void join_all(char list[static LIST_BYTES], const json_t *words) {
    for (size_t i = 0; i < json_array_size(words); i++)
        join(list, " ", OR_DEFAULT(json_string_value(json_array_get(words, i)), ""));
}

static void add_sandbox(json_t *table, const json_t *sandbox) {
    char metadata[LIST_BYTES] = "";
    const char *key;
    json_t *pairs = json_object_get(sandbox, "metadata"), *value;
    json_object_foreach(pairs, key, value) {
        join(metadata, " ", key);
        join(metadata, "=", OR_DEFAULT(json_string_value(value), ""));
    }
    const char *node = text_or_null(sandbox, "node"); /* NULL ends the row */
    if (node && json_array_size(table) == 1)
        json_array_append_new(json_array_get(table, 0), json_string("NODE"));
    TABLE_ADD(table, text_at(sandbox, "id"), text_at(sandbox, "state"), text_at(sandbox, "template"),
              phrase_of_count(count_at(sandbox, "cpus")).text,
              phrase_of_bytes(count_at(sandbox, "memory_bytes")).text,
              phrase_of_time_since(text_at(sandbox, "started")).text,
              phrase_of_time_until(text_at(sandbox, "ends")).text, metadata, node);
}

static void add_job(json_t *table, const json_t *job) {
    char command[LIST_BYTES] = "";
    join_all(command, json_object_get(job, "argv"));
    const json_t *result = json_object_get(job, "result");
    bool has_result = json_is_object(result);
    TABLE_ADD(table, phrase_of_count(count_at(job, "id")).text,
              has_result ? text_at(result, "reason") : text_at(job, "state"),
              has_result ? phrase_of_count(count_at(result, "exit_code")).text : "",
              phrase_of_count(count_at(job, "pid")).text, phrase_of_time_since(text_at(job, "started")).text,
              text_at(job, "tag"), command);
}

static void add_snapshot(json_t *table, const json_t *snapshot) {
    char names[LIST_BYTES] = "";
    join_all(names, json_object_get(snapshot, "names"));
    TABLE_ADD(table, text_at(snapshot, "snapshotID"), names);
}

static int fetch_sandboxes(const char *id, json_t **sandboxes, struct error *err) {
    (void)id;
    return ask_for_sandboxes(sandboxes, err);
}

static int fetch_snapshots(const char *id, json_t **snapshots, struct error *err) {
    *snapshots = json_array();
    AUTO(call_close) struct call call = {0};
    do {
        char token[sizeof call.next_token];
        memcpy(token, call.next_token, sizeof token);
        const struct request request = {"GET", "/snapshots",
                                        .query = {{"sandboxID", id}, {"nextToken", token[0] ? token : NULL}}};
        json_auto_t *page = NULL;
        if (call_start(&call, &request, err) < 0 || call_finish_json(&call, &page, err) < 0) return -1;
        if (json_array_extend(*snapshots, page) < 0) return error_no_memory(err);
    } while (call.next_token[0]);
    return 0;
}

static const struct listing {
    int (*fetch)(const char *id, json_t **items, struct error *err);
    void (*add)(json_t *table, const json_t *item);
    const char *headings[9];
} sandboxes = {fetch_sandboxes,
               add_sandbox,
               {"ID", "STATE", "TEMPLATE", "CPUS", "MEMORY", "AGE", "LEFT", "METADATA"}},
  jobs = {ask_for_jobs, add_job, {"JOB", "STATE", "STATUS", "PID", "AGE", "TAG", "COMMAND"}},
  snapshots = {fetch_snapshots, add_snapshot, {"ID", "NAMES"}};

static void show_items(const struct listing *listing, const json_t *items, bool only_ids) {
    json_auto_t *table = json_array();
    table_add(table, listing->headings);
    for (size_t i = 0; i < json_array_size(items); i++) listing->add(table, json_array_get(items, i));
    if (!only_ids) show_table(table);
    for (size_t i = 1; only_ids && i < json_array_size(table); i++)
        show_line(json_string_value(json_array_get(json_array_get(table, i), 0)));
}

static int run_ls(struct settings *settings, char **operands) {
    const struct listing *listing = settings->remote.snapshots ? &snapshots
                                    : operands[0]              ? &jobs
                                                               : &sandboxes;
    struct error err;
    json_auto_t *items = NULL;
    if (listing->fetch(operands[0], &items, &err) < 0) return say_failure(&err);
    if (settings->json)
        show_json(items);
    else
        show_items(listing, items, settings->quiet);
    return 0;
}

const struct command command_ls = {
    .path = "kiln ls",
    .synonyms = SYNONYMS("list", "ps"),
    .operands = "[ID]",
    .summary = "List sandboxes, the jobs of one, or snapshots",
    .options = OPTIONS(GROUP("Listing",
                             {"snapshots", NULL, "list snapshots; with an ID, those of that sandbox",
                              FLAG(remote.snapshots)},
                             {"quiet", NULL, "print only the ids", FLAG(quiet), .letter = 'q'}),
                       &settings_help, &settings_json),
    .most_operands = 1,
    .run = run_ls,
};
