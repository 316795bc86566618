#include "host/service/builds/chronicle.h"

#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define LINE_BYTES 4200

void chronicle_open(struct chronicle *chronicle, struct yard *yard, const char *owner, const char *id,
                    size_t own_steps) {
    *chronicle = (struct chronicle){yard,
                                    owner,
                                    id,
                                    {.max_bytes = yard->service->terms->builds.max_log_bytes},
                                    transcript_open(yard->service->clerk, id, 0),
                                    .step = "base",
                                    .own_steps = own_steps};
}

static void transcribe(struct chronicle *chronicle, const char *line) {
    const char *const pieces[] = {line, "\n"};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        struct bytes bytes = {(const uint8_t *)pieces[i], strlen(pieces[i])};
        transcript_add(chronicle->transcript, KILN_STDOUT, chronicle->transcribed_bytes, bytes);
        chronicle->transcribed_bytes += bytes.len;
    }
}

void chronicle_say(struct chronicle *chronicle, enum log_level level, const char *format, ...) {
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log_add(&chronicle->log, level, chronicle->step, line);
    transcribe(chronicle, line);
}

void chronicle_end(struct chronicle *chronicle, enum log_level level, const char *words) {
    log_end_step(&chronicle->log, chronicle->step);
    chronicle_say(chronicle, level, "%s", words);
    transcript_close(TAKE(chronicle->transcript));
    refusals_free(&chronicle->refusals);
}

/* ---- The builder's events ---- */

static void hear_step(struct chronicle *chronicle, const json_t *event, const char *text) {
    size_t step = (size_t)number_at(event, "step");
    log_end_step(&chronicle->log, chronicle->step);
    chronicle->last_refusal[0] = '\0';
    if (step && step <= chronicle->own_steps) {
        snprintf(chronicle->step, sizeof chronicle->step, "%zu", step);
        chronicle_say(chronicle, LEVEL_INFO, "[%zu/%zu] %s", step, chronicle->own_steps, text);
    } else {
        snprintf(chronicle->step, sizeof chronicle->step, "%s", step ? "finalize" : "base");
        chronicle_say(chronicle, LEVEL_INFO, "[%s] %s", chronicle->step, text);
    }
}

static void hear_cached(struct chronicle *chronicle, const json_t *event, const char *text) {
    (void)event, (void)text;
    chronicle_say(chronicle, LEVEL_INFO, "CACHED");
}

static void hear_output(struct chronicle *chronicle, const json_t *event, const char *text) {
    (void)event;
    log_add_output(&chronicle->log, chronicle->step, text);
    transcribe(chronicle, text);
}

static void hear_note(struct chronicle *chronicle, const json_t *event, const char *text) {
    (void)event;
    char line[LINE_BYTES];
    snprintf(line, sizeof line, "%s", text);
    yard_hide_folders(chronicle->yard, line);
    chronicle_say(chronicle, LEVEL_INFO, "kiln: %s", line);
}

static void hear_connection(struct chronicle *chronicle, const json_t *event, const char *text) {
    const struct service *service = chronicle->yard->service;
    kiln_error error = {.code = (int)number_at(event, "code")};
    snprintf(error.message, sizeof error.message, "%s", text);
    struct kiln_connection connection = {
        .passage = (enum kiln_passage)MIN((uint64_t)number_at(event, "passage"), KILN_UNREACHABLE),
        .id = (uint64_t)number_at(event, "id"),
        .host = text_at(event, "host"),
        .address = text_at(event, "address"),
        .port = (uint32_t)number_at(event, "port"),
        .error = text[0] ? &error : NULL,
        .rule = text_at(event, "rule"),
        .needs_operator = flag_at(event, "needs_operator"),
        .sent_bytes = (uint64_t)number_at(event, "sent_bytes"),
        .received_bytes = (uint64_t)number_at(event, "received_bytes"),
        .wall_ms = (uint64_t)number_at(event, "wall_ms"),
    };
    audit_connection(
        service->clerk,
        (struct audit_event){.owner = chronicle->owner, .actor = "guest", .sandbox = chronicle->id},
        &connection);
    if (!is_refusal(&connection)) return;
    gate_name_limit(&connection, &error);
    json_auto_t *entry = value_of_connection(&connection);
    gate_word_ceiling(service, entry, chronicle->last_refusal);
    if (refusals_note(&chronicle->refusals, &connection))
        chronicle_say(chronicle, LEVEL_WARN, "kiln: %s", chronicle->last_refusal);
}

void chronicle_hear(struct chronicle *chronicle, const json_t *event) {
    static const struct {
        const char *kind;
        void (*hear)(struct chronicle *chronicle, const json_t *event, const char *text);
    } hearers[] = {{"output", hear_output},
                   {"step", hear_step},
                   {"cached", hear_cached},
                   {"note", hear_note},
                   {"connection", hear_connection}};
    for (size_t i = 0; i < COUNT_OF(hearers); i++)
        if (says(event, "kind", hearers[i].kind)) hearers[i].hear(chronicle, event, text_at(event, "text"));
}
