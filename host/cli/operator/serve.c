/* `kiln serve`: runs the server until it is told to stop. */
#include "host/api/state.h"
#include "host/cli/await.h"
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/interrupt.h"
#include "host/cli/library.h"
#include "host/cli/operator/config.h"
#include "host/cli/operator/json_log.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/operator/server_options.h"
#include "host/cli/operator/tenure.h"
#include "host/cli/outlet.h"
#include "host/cli/say.h"
#include "host/service/drain.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <string.h>
#include <sys/resource.h>

#define MOST_DESCRIPTORS MIB
#define STOP_MS 60000 /* for saves that are under way */
#define LAST_WORDS_MS 1000

struct server {
    struct config config;
    struct tenure tenure;
    struct outlet *notes;
    const char *backend;
    int status;
    bool is_drained;
};

static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, MOST_DESCRIPTORS));
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* A reader of stderr that has stalled costs notes, and not the server's time or memory. */
static void on_note(void *data, const char *line) {
    struct server *server = data;
    if (!outlet_is_full(server->notes)) say("%s", line);
}

static void announce_backend(const char *backend) {
    say("sandboxes run on %s%s", backend,
        strcmp(backend, "qemu-tcg") == 0 ? ", which emulates their CPU; with no KVM, --backend gvisor is far "
                                           "quicker, but cannot pause or fork"
                                         : "");
}

static void on_serving(void *data, const char *own_url) {
    struct server *server = data;
    const struct operator_choices *chosen = &server->config.settled.operating;
    const char *url = OR_DEFAULT(chosen->url, own_url);
    announce_backend(server->backend);
    ceiling_announce(&chosen->api.terms);
    say("serving on %s; for E2B's SDKs, run: eval \"$(kiln env)\"", url);
    struct error err;
    if (tenure_announce(&server->tenure, url, chosen->api.http.certificate, &err) < 0)
        server->status = say_failure(&err);
}

/* Until the loop runs there is nothing to put away that a crash would not leave as well. */
static void on_early_signal(int signal) {
    (void)signal;
    _exit(0);
}

static bool on_signal(int signal, void *data) {
    (void)signal, (void)data;
    return true;
}

static bool must_stop(const void *data) {
    const struct server *server = data;
    return server->status || interrupt_received();
}

/* Returns false if that was cut short, by another signal or by taking too long. */
static bool wind_down(void) {
    while (!interrupt_is_urgent() && uv_run(uv_default_loop(), UV_RUN_ONCE)) continue;
    return !interrupt_is_urgent();
}

static bool has_said_all(const void *data) {
    (void)data;
    return outlets_are_drained();
}

static bool chooses(const char *chosen, const char *word) {
    return strcasecmp(chosen, word) == 0;
}

static void on_drained(void *data) {
    ((struct server *)data)->is_drained = true;
}

static bool must_stop_draining(const void *data) {
    return ((const struct server *)data)->is_drained || interrupt_is_urgent();
}

static void drain(struct server *server, struct service *service) {
    const struct operator_choices *chosen = &server->config.settled.operating;
    bool pauses = chooses(chosen->on_stop, "pause");
    say("draining: %s; another signal stops the server at once",
        pauses ? "pausing the sandboxes" : "waiting for the sandboxes to end");
    service_drain(service, pauses, chosen->drain_ms, on_drained, server);
    await(must_stop_draining, server, NO_DEADLINE);
}

static uint64_t longest_stop_ms(const struct operator_choices *chosen) {
    if (chooses(chosen->on_stop, "leave")) return STOP_MS;
    return MIN(OR_DEFAULT(chosen->drain_ms, LONGEST_TIME_MS), LONGEST_TIME_MS) + DRAIN_LAST_PAUSES_MS +
           STOP_MS;
}

static void serve(struct server *server, kiln_broker *broker) {
    const struct operator_choices *chosen = &server->config.settled.operating;
    struct api_options *options = &server->config.settled.operating.api;
    bool logs_json = chooses(chosen->log_format, "json");
    if (logs_json) options->terms.watching.on_event = json_log_event;
    options->on_serving = on_serving;
    options->on_note = on_note;
    options->data = server;
    options->backend = server->backend;
    struct api *api;
    struct error err;
    if (api_open(uv_default_loop(), broker, options, logs_json ? -1 : STDERR_FILENO, &api, &err) < 0) {
        server->status = say_failure(&err);
        return;
    }
    interrupt_catch(on_signal, NULL, longest_stop_ms(chosen));
    await(must_stop, server, NO_DEADLINE);
    if (!server->status && !chooses(chosen->on_stop, "leave")) drain(server, &api->service);
    tenure_withdraw(&server->tenure);
    if (server->is_drained && drain_count_running(&api->service) == 0)
        say("stopping; no sandbox runs");
    else
        say("stopping; sandboxes run on until their lifetimes end, and the next server takes them over");
    api_close(api);
}

static int choose_backend(struct server *server, bool is_named, struct error *err) {
    struct terms *terms = &server->config.settled.operating.api.terms;
    kiln_error cause;
    if (!is_named && strcmp(terms->backend, "auto") == 0) terms->backend = NULL; /* for KILN_BACKEND */
    if (!(server->backend = kiln_backend_choose(terms->backend, &cause))) return library_error(err, &cause);
    terms->cannot_pause = strcmp(server->backend, "gvisor") == 0;
    return 0;
}

static int prepare(struct server *server, const char *home, struct error *err) {
    interrupt_catch_early(on_early_signal);
    raise_descriptor_limit();
    if (ceiling_check_files(&server->config.settled.operating.api.terms, err) < 0 ||
        tenure_take(&server->tenure, home, err) < 0 ||
        logbook_leave_limits(home, &server->config.settled, err) < 0)
        return -1;
    server->notes = outlet_open(STDERR_FILENO, err);
    return server->notes ? 0 : -1;
}

static int print_settings(const struct config *config) {
    json_auto_t *settings = config_describe(config);
    json_dumpf(settings, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    return 0;
}

static void server_free(struct server *server) {
    tenure_end(&server->tenure);
    config_free(&server->config);
}

static int run_server(struct settings *settings, char **operands) {
    (void)operands;
    AUTO(server_free) struct server server = {0};
    char home[PATH_MAX];
    kiln_broker *broker;
    struct error err;
    if (home_find(home, &err) < 0 || config_load(&server.config, settings, home, &err) < 0)
        return say_failure(&err);
    if (settings->operating.only_checks) return print_settings(&server.config);
    bool logs_json = chooses(server.config.settled.operating.log_format, "json");
    if (logs_json) json_log_begin(NULL);
    struct kiln_broker_options options = {sizeof options, .devices = server.config.settled.operating.devices};
    if (choose_backend(&server, settings->operating.api.terms.backend, &err) < 0 ||
        prepare(&server, home, &err) < 0 || library_open_with(&options, &broker, &err) < 0)
        return say_failure(&err);

    say_through(server.notes);
    if (logs_json) json_log_begin(server.notes);
    serve(&server, broker);
    if (wind_down()) kiln_broker_close(broker);
    wind_down();
    await(has_said_all, NULL, monotonic_ms() + LAST_WORDS_MS);
    return server.status;
}

static const struct option_spec own_specs[] = {
    {"config", "FILE", "read this in place of kiln.conf in KILN_HOME", TEXT(operating.config)},
    {"check", NULL, "print the settings as JSON, and serve nothing", FLAG(operating.only_checks)},
    {0},
};

static const struct option_group own_options = {NULL, own_specs};

const struct command command_serve = {
    .path = "kiln serve",
    .summary = "Serve long-lived sandboxes to E2B's SDKs and to kiln's commands",
    .details = "Each option but the general ones can also be a line of kiln.conf, such as\n"
               "`max-lifetime = 2h`. Those of templates hold for the images in --templates, and\n"
               "for each with a `[template NAME]` section there, which can set them for it alone.\n"
               "\n"
               "SIGTERM and SIGINT stop the server, and leave its sandboxes for the next one,\n"
               "unless --on-stop says otherwise.\n"
               "\n"
               "Example:\n"
               "  kiln serve &\n"
               "  eval \"$(kiln env)\"\n",
    .options = OPTIONS(SERVER_OPTIONS, &settings_help, &own_options),
    .run = run_server,
};
