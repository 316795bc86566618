#include "host/cli/image/task.h"

#include "host/build/client/builder.h"
#include "host/cli/await.h"
#include "host/cli/interrupt.h"
#include "host/cli/library.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/disk/members.h"
#include "host/store/refusals.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <string.h>

#define LINES_KEPT 40 /* of a quiet build's step, in case it fails */

struct watching {
    bool is_quiet, is_done;
    json_t *held_lines, *result;
    struct refusals refusals;
    struct error failure;
};

/* ---- Events ---- */

static void show(struct watching *watching, json_t *line) {
    if (!watching->is_quiet) fprintf(stderr, "%s\n", OR_DEFAULT(json_string_value(line), ""));
    json_array_append_new(watching->held_lines, line);
    if (json_array_size(watching->held_lines) > LINES_KEPT) json_array_remove(watching->held_lines, 1);
}

static void on_connection(struct watching *watching, const json_t *event) {
    kiln_error error = {.code = (int)count_at(event, "code")};
    snprintf(error.message, sizeof error.message, "%s", text_at(event, "text"));
    struct kiln_connection connection = {
        (enum kiln_passage)count_at(event, "passage"), .host = text_at(event, "host"),
        .address = text_at(event, "address"),          .port = (uint32_t)count_at(event, "port"),
        .error = error.code ? &error : NULL,           .rule = text_at(event, "rule")};
    const json_t *entry =
        connection.passage == KILN_REFUSED ? refusals_note(&watching->refusals, &connection) : NULL;
    char words[REFUSAL_WORDS_BYTES];
    if (!entry) return;
    refusal_word(words, entry);
    show(watching, json_sprintf("kiln: %s", words));
}

static void on_event(void *data, json_t *event) {
    struct watching *watching = data;
    const char *kind = text_at(event, "kind"), *text = text_at(event, "text");
    if (strcmp(kind, "step") == 0) {
        json_array_clear(watching->held_lines);
        show(watching, json_sprintf("[%d/%d] %s", (int)count_at(event, "step") + 1,
                                    (int)count_at(event, "steps"), text));
    }
    if (strcmp(kind, "cached") == 0) show(watching, json_string("  cached"));
    if (strcmp(kind, "output") == 0) show(watching, json_sprintf("  | %s", text));
    if (strcmp(kind, "note") == 0) show(watching, json_sprintf("kiln: %s", text));
    if (strcmp(kind, "connection") == 0) on_connection(watching, event);
}

static void on_done(void *data, json_t *result, const struct error *failure) {
    struct watching *watching = data;
    watching->is_done = true;
    watching->result = json_incref(result);
    if (failure) watching->failure = *failure;
}

/* ---- Any task ---- */

static bool is_done(const void *data) {
    return ((const struct watching *)data)->is_done;
}

static bool is_done_or_interrupted(const void *data) {
    return is_done(data) || interrupt_received();
}

static int watch(struct watching *watching, json_t *task, struct error *err) {
    static const struct builder_events events = {on_event, on_done};
    static bool catches_signals;
    AUTO(library_close) kiln_broker *broker = NULL;
    struct builder *builder;
    if (!task) return error_set(err, EINVAL, "a name or a path is not UTF-8");
    if (library_open(&broker, err) < 0) return -1;
    if (!catches_signals) interrupt_catch(NULL, NULL, 0);
    catches_signals = true;
    if (builder_start(uv_default_loop(), broker, task, &events, watching, &builder, err) < 0) return -1;
    await(is_done_or_interrupted, watching, NO_DEADLINE);
    if (!watching->is_done) builder_cancel(builder);
    await(is_done, watching, NO_DEADLINE);
    *err = watching->failure;
    return err->code ? -1 : 0;
}

int task_perform(const struct settings *settings, json_t *task, json_t **result) {
    json_auto_t *owned = task, *held_lines = json_array();
    struct watching watching = {settings->quiet, .held_lines = held_lines};
    struct error err;
    int status = watch(&watching, owned, &err);
    json_auto_t *outcome = watching.result;
    refusals_free(&watching.refusals);
    if (status == 0 && result) *result = TAKE(outcome);
    if (status == 0) return 0;
    for (size_t i = 0; settings->quiet && i < json_array_size(held_lines); i++)
        fprintf(stderr, "%s\n", json_string_value(json_array_get(held_lines, i)));
    say_error(&err);
    return interrupt_received() ? 128 + interrupt_received() : err.code == ECHILD ? 1 : STATUS_FAILED;
}

/* ---- Those that make images ---- */

/* Where `docker login`, `podman login` and `skopeo login` write. */
static json_t *find_login_file(void) {
    static const char *const places[][2] = {{"REGISTRY_AUTH_FILE", ""},
                                            {"DOCKER_CONFIG", "/config.json"},
                                            {"XDG_RUNTIME_DIR", "/containers/auth.json"},
                                            {"HOME", "/.docker/config.json"}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *start = getenv(places[i][0]);
        json_auto_t *path = start ? json_sprintf("%s%s", start, places[i][1]) : NULL;
        if (path && access(json_string_value(path), F_OK) == 0) return TAKE(path);
    }
    return NULL;
}

/* A build that is given no rule may reach the public internet. */
static int add_network(json_t *task, const struct network_choices *choices, struct error *err) {
    AUTO(network_plan_free) struct network_plan plan;
    if (network_plan_make(&plan, choices, err) < 0 ||
        (!choices->mode && !plan.allow.count && network_plan_allow(&plan, "*", err) < 0) ||
        (choices->authority && network_check_authority(choices->authority, err) < 0))
        return -1;
    if (plan.bridge) return error_set(err, ENOTSUP, "a build cannot be put on a bridge");
    return json_object_set_new(task, "network", builder_describe_network(&plan.options, choices->authority)) <
                   0
               ? error_set(err, EINVAL, "a name or a path is not UTF-8")
               : 0;
}

static const char *line_of(const char *option) {
    return option && strcasecmp(option, "none") == 0 ? "" : option;
}

static json_t *describe_options(const struct settings *settings) {
    const struct image_choices *image = &settings->image;
    const struct kiln_sandbox_options *sandbox = &settings->sandbox;
    return json_pack("{ss* ss* ss* sb sb sb so* ss* sI sI sI sI}", "target", image->target, "start",
                     line_of(image->start), "ready", line_of(image->ready), "no_cache", image->no_cache,
                     "pull", image->pull, "plain_http", image->plain_http, "login_file", find_login_file(),
                     "backend", sandbox->backend, "cpus", (json_int_t)sandbox->cpus, "memory_bytes",
                     (json_int_t)sandbox->memory_bytes, "disk_bytes", (json_int_t)sandbox->disk_bytes,
                     "timeout_ms", (json_int_t)settings->job.timeout_ms);
}

int task_make_image(const struct settings *settings, json_t *task) {
    json_auto_t *options = describe_options(settings), *owned = task, *result = NULL;
    struct error err;
    uint64_t started_ms = monotonic_ms();
    if (add_network(options, &settings->network, &err) < 0) return say_failure(&err);
    int status =
        task_perform(settings, json_object_update(options, owned) < 0 ? NULL : TAKE(options), &result);
    if (status == 0 && !settings->quiet)
        say("%s %s: %s, in %s", text_at(result, "name"),
            flag_at(result, "is_new") ? "is ready" : "was up to date",
            phrase_of_bytes(count_at(result, "size_bytes")).text,
            phrase_of_ms(monotonic_ms() - started_ms).text);
    return status;
}
