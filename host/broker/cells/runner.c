/* Starts a context's runner, sends it requests, and sorts out what comes back. */
#include "host/broker/cells/context.h"

#include "host/broker/boundary.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <sys/random.h>

#define RUNNER_WINDOW_BYTES MIB
#define MAX_MESSAGE_BYTES (32 * MIB)
#define MAX_SHARED_BYTES (64 * MIB) /* for all of a sandbox's unfinished messages... */
#define SMALL_MESSAGE_BYTES MIB     /* ...but for small ones, as every answer is */

/* ---- Requests ---- */

static void feed(kiln_job *job, void *data) {
    struct buffer *unsent = &((struct runner *)data)->unsent;
    if (unsent->len) buffer_consume(unsent, kiln_job_write(job, buffer_bytes(unsent).data, unsent->len));
    if (unsent->len == 0) buffer_free(unsent);
}

/* The id is random, as an inherited runner may still deliver its answers to someone else. */
void runner_ask(struct runner *runner, struct buffer *request) {
    uint64_t id = 0;
    bool has_id = getrandom(&id, sizeof id, 0) == sizeof id;
    snprintf(runner->request_id, sizeof runner->request_id, "%" PRIx64, id);
    runner->asked_ms = job_elapsed_ms(runner->job);
    runner->has_answered[0] = runner->has_answered[1] = false;
    buffer_free(&runner->unsent);
    runner->unsent = *request;
    *request = (struct buffer){0};
    if (has_id && fields_add(&runner->unsent, "id", runner->request_id) == 0)
        feed(runner->job, runner);
    else
        job_abort(runner->job, KILN_FAILED, &NO_MEMORY);
}

uint64_t runner_waited_ms(const struct runner *runner) {
    return job_elapsed_ms(runner->job) - runner->asked_ms;
}

void runner_pause(struct runner *runner, bool is_paused) {
    for (enum kiln_output output = KILN_STDOUT; output <= KILN_STDERR; output++)
        if (runner->job->is_paused[output == KILN_STDERR] != is_paused)
            (is_paused ? kiln_job_pause : kiln_job_resume)(runner->job, output);
}

/* ---- What comes back ---- */

static size_t room_for_message(const struct runner *runner, enum kiln_output from) {
    size_t others_bytes = 0;
    if (from == KILN_STDERR || !runner->context->cell) return SMALL_MESSAGE_BYTES;
    LIST_EACH (struct context, other, &runner->context->sandbox->contexts, in_sandbox)
        if (other->runner && other->runner != runner) others_bytes += other->runner->outputs[0].message.len;
    size_t shared_bytes = MAX_SHARED_BYTES - MIN(others_bytes, MAX_SHARED_BYTES);
    return MAX(MIN(shared_bytes, MAX_MESSAGE_BYTES), SMALL_MESSAGE_BYTES);
}

static void keep_last_words(struct runner *runner, struct bytes text) {
    char *words = runner->last_words;
    size_t most = sizeof runner->last_words - 1, had = strlen(words);
    size_t added = MIN(text.len, most), kept = MIN(had, most - added);
    memmove(words, words + had - kept, kept);
    *(char *)mempcpy(words + kept, text.data + text.len - added, added) = '\0';
}

static int take_answer(struct runner *runner, enum kiln_output from, struct bytes message) {
    runner->has_answered[from == KILN_STDERR] = true;
    if (from == KILN_STDOUT && message.len <= SMALL_MESSAGE_BYTES &&
        buffer_append(&runner->answer, message.data, message.len) < 0)
        return -1;
    if (!runner->has_answered[0] || !runner->has_answered[1]) return 0;

    AUTO(buffer_free) struct buffer answer = runner->answer;
    runner->answer = (struct buffer){0};
    runner->request_id[0] = '\0';
    context_on_answer(runner->context, buffer_bytes(&answer));
    return 0;
}

/* What is printed between two cells is dropped. */
static int take_part(struct runner *runner, enum kiln_output from, const struct part *part) {
    if (!runner->request_id[0] || runner->has_answered[from == KILN_STDERR]) return 0;
    const char *answered = part->kind == PART_MESSAGE ? fields_get(part->bytes, "answers") : NULL;
    if (answered)
        return strcmp(answered, runner->request_id) == 0 ? take_answer(runner, from, part->bytes) : 0;
    if (runner->context->cell)
        cell_on_part(runner->context->cell, from, part);
    else if (part->kind == PART_TEXT && from == KILN_STDERR)
        keep_last_words(runner, part->bytes);
    return 0;
}

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    struct runner *runner = data;
    struct splitter *splitter = &runner->outputs[from == KILN_STDERR];
    struct part part;
    int status = splitter_feed(splitter, (struct bytes){bytes, len});
    while (status == 0 && runner->context &&
           (status = splitter_next(splitter, room_for_message(runner, from), &part)) > 0)
        status = take_part(runner, from, &part);
    if (status < 0) job_abort(job, KILN_FAILED, &NO_MEMORY);
}

/* ---- Its start and its end ---- */

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct runner *runner = data;
    if (runner->context) context_on_exit(runner->context, result);
    buffer_free(&runner->unsent);
    buffer_free(&runner->answer);
    for (int i = 0; i < 2; i++) splitter_free(&runner->outputs[i]);
    free(runner);
}

void runner_kill(struct runner *runner) {
    TAKE(runner->context)->runner = NULL;
    kiln_job_cancel(runner->job);
}

static struct runner *runner_new(struct context *context, struct kiln_job_options *options) {
    struct runner *runner = calloc(1, sizeof *runner);
    *options = (struct kiln_job_options){sizeof *options, .on_output = on_output, .on_writable = feed,
                                         .on_done = on_done, .data = runner};
    if (runner) runner->context = context;
    return runner;
}

static char *label_of(const struct context *context) {
    json_auto_t *label = json_pack("{si ss ss ss* ss* ss*}", "format", 1, "id", context->id, "language",
                                   context->language->name, "workdir", context->workdir, "user",
                                   context->user, "loss", context->loss);
    return json_dumps(label, JSON_COMPACT);
}

int runner_start(struct context *context, uint64_t job_id, struct error *err) {
    struct kiln_job_options options;
    AUTO_FREE struct runner *runner = runner_new(context, &options);
    AUTO_FREE char *label = label_of(context);
    if (!runner || !label) return error_no_memory(err);
    options.argv = context->language->argv;
    options.env = context->language->sources;
    options.workdir = context->workdir;
    options.user = context->user;
    options.flags = KILN_JOB_INPUT;
    options.label = label;
    options.window_bytes = RUNNER_WINDOW_BYTES;
    if (job_start_command(context->sandbox, &options, job_id, &runner->job, err) < 0) return -1;
    runner->job->is_runner = true;
    runner->job->is_own = !context->sandbox->is_ready;
    job_start_clock(runner->job);
    context->runner = TAKE(runner);
    return 0;
}

int runner_adopt(struct context *context, kiln_job *job, struct error *err) {
    struct kiln_job_options options;
    struct runner *runner = context->runner = runner_new(context, &options);
    if (!runner) return error_no_memory(err);
    runner->job = job;
    runner->is_inherited = true;
    job_claim(job, &options);
    return 0;
}
