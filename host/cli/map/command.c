/* The step that runs a command on an item. */
#include "host/cli/map/berth.h"

#include "host/cli/map/meter.h"
#include "host/cli/status.h"
#include <string.h>

#define PLACEHOLDER "{}"
#define MAX_ARGUMENT_BYTES (128 * KIB - 1) /* Linux's own */

/* A string's text, and any other value's JSON. */
static char *item_as_argument(const struct item *item, struct error *err) {
    struct bytes json = item_json(item);
    const char *text = (const char *)json.data;
    size_t len = json.len;
    json_auto_t *string = text[0] == '"' ? json_loadb(text, len, JSON_DECODE_ANY, NULL) : NULL;
    if (text[0] == '"') {
        text = json_string_value(string);
        len = json_string_length(string);
    }
    char *argument = text && len <= MAX_ARGUMENT_BYTES ? strndup(text, len) : NULL;
    if (argument) return argument;
    error_format(err, EINVAL, "the item cannot be an argument: %s",
                 text ? "it is 128 KiB or more" : "it holds a NUL, or half of a surrogate pair");
    error_format_remedy(err, "leave out " PLACEHOLDER ", and read the item from stdin");
    return NULL;
}

/* Only a whole word is replaced, so that an item never becomes part of a script. */
static int fill_in(struct words *argv, char **argument, const struct berth *berth, struct error *err) {
    for (const char *const *word = berth->site->task->argv; *word; word++) {
        bool is_placeholder = strcmp(*word, PLACEHOLDER) == 0;
        if (is_placeholder && !*argument && !(*argument = item_as_argument(berth->item, err))) return -1;
        if (words_append(argv, is_placeholder ? *argument : *word, err) < 0) return -1;
    }
    return 0;
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job;
    struct berth *berth = data;
    item_keep_output(berth->item, from, (struct bytes){bytes, len});
    run_log_output(&berth->log, from, (struct bytes){bytes, len});
}

static void on_soft_timeout(kiln_job *job, void *data) {
    (void)job;
    meter_warn(((struct berth *)data)->item, "the command has passed its soft timeout");
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct berth *berth = data;
    berth_take_result(berth, result);
    run_log_command_end(&berth->log, &berth->item->last.outcome);
    berth_go_on(berth);
}

bool command_run_item(struct berth *berth, size_t round) {
    struct item *item = berth->item;
    if (!berth->site->task->argv || round > 0) return false;
    AUTO(words_free) struct words argv = {0};
    AUTO_FREE char *argument = NULL;
    struct error err;
    if (fill_in(&argv, &argument, berth, &err) < 0) {
        item_fail(item, KILN_FAILED, STATUS_FAILED, &err);
        return false;
    }

    struct kiln_job_options options = item->settings.job;
    options.size = sizeof options;
    options.argv = argv.items;
    options.env = item->settings.env.items;
    options.flags = KILN_JOB_INPUT;
    options.on_output = on_output;
    options.on_soft_timeout = on_soft_timeout;
    options.on_done = on_done;
    options.data = berth;
    berth->input = buffer_bytes(&item->input);
    kiln_error cause;
    return berth->site->venue->run_command(berth, &options, &cause) == 0 || berth_refuse(berth, &cause);
}
