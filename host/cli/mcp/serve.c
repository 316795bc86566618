/* `kiln mcp`: serves MCP on stdin and stdout, a message to a line. */
#include "host/cli/await.h"
#include "host/cli/command.h"
#include "host/cli/inlet.h"
#include "host/cli/interrupt.h"
#include "host/cli/mcp/local.h"
#include "host/cli/mcp/preparer.h"
#include "host/cli/outlet.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <string.h>

#define MAX_MESSAGE_BYTES (32 * MIB)
#define MAX_CHORES 64
#define MOST_NOTED_REFUSALS 8
#define LAST_WORDS_MS 1000
/* With the default timeout, this stays under the minute that many clients give a call. */
#define DEFAULT_WAIT_MS 25000

static struct {
    struct workshop workshop;
    struct offer offer;
    struct outlet *outlet;
    struct buffer line;
    bool is_line_too_long;
    struct list chores;
    size_t chore_count;
} server;

/* Takes the message. */
static void send_message(json_t *message) {
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    if (!text) {
        say("a reply was lost for lack of memory");
        return;
    }
    outlet_write(server.outlet, text, strlen(text));
    outlet_write(server.outlet, "\n", 1);
}

/* ---- Chores ---- */

static bool is_over(void) {
    int failure;
    return inlet_has_ended(&failure) || interrupt_received() || outlet_failure(server.outlet);
}

static void on_tick(struct chore *chore) {
    json_t *progress = outlet_is_full(server.outlet) ? NULL : chore_progress(chore);
    if (progress) send_message(progress);
}

/* To a program a refusal looks like a host that is down, and a model would try again and again. */
static void note_refusals(struct local_chore *local) {
    struct answer *answer = &local->chore.answer;
    json_auto_t *entries = refusals_since(&server.workshop.outfit.refusals, local->refusal_mark);
    size_t count = json_array_size(entries);
    for (size_t i = 0; i < MIN(count, MOST_NOTED_REFUSALS); i++) {
        const json_t *entry = json_array_get(entries, i);
        char words[REFUSAL_WORDS_BYTES];
        refusal_word(words, entry);
        bool has_remedy = json_is_string(json_object_get(entry, "rule"));
        answer_note(answer, "network: %s%s", words,
                    has_remedy ? " to `kiln mcp`. Only the user can do that" : "");
    }
    if (count > MOST_NOTED_REFUSALS) answer_note(answer, "more connections have failed");
}

static void on_done(struct chore *chore) {
    AUTO_FREE struct local_chore *local = CONTAINER_OF(chore, struct local_chore, chore);
    if (chore->sandbox && chore->tool->uses_network) note_refusals(local);
    if (!chore->is_cancelled && !is_over())
        send_message(rpc_reply(&chore->rpc, answer_conclude(&chore->answer)));
    alarm_close(&local->patience);
    list_remove(&local->in_server);
    server.chore_count--;
    chore_free(chore);
}

static void start(struct local_chore *local) {
    struct workshop *workshop = &server.workshop;
    alarm_close(&local->patience);
    if (workshop->has_lost_one)
        answer_note(&local->chore.answer, FRESH_WORDS "%s",
                    workshop->puts.count ? ". The user's files have been copied in again" : "");
    workshop->has_lost_one = false;
    local->refusal_mark = workshop->outfit.refusals.mark;
    chore_start(&local->chore, workshop->sandbox, workshop->settings->job.soft_timeout_ms);
}

static void on_patience_over(void *data) {
    struct local_chore *local = data;
    answer_fail(&local->chore.answer,
                "the sandbox is not ready yet, so nothing was done. %s. Make the same call again",
                preparer_is_busy() ? "Its image is being built, which happens once and takes some minutes"
                                   : "It is starting, which can take a minute the first time");
    chore_finish(&local->chore);
}

static void take_call(struct rpc *rpc) {
    static const struct venue venue = {local_run_cell, local_run_command, local_log_file,
                                       local_explains, on_tick,           on_done};
    static const struct error busy = {EAGAIN, "too many calls are under way", "wait for some to finish"};
    const struct settings *settings = server.workshop.settings;
    struct local_chore *local = calloc(1, sizeof *local);
    if (!local) {
        send_message(rpc_refuse(rpc, RPC_INTERNAL_ERROR, "%s", NO_MEMORY.message));
        return;
    }
    local->workshop = &server.workshop;
    list_append(&server.chores, &local->in_server);
    server.chore_count++;
    if (!chore_open(&local->chore, uv_default_loop(), &venue, rpc, &server.offer))
        chore_finish(&local->chore);
    else if (server.chore_count > MAX_CHORES)
        chore_fail(&local->chore, &busy);
    else if (server.workshop.is_ready)
        start(local);
    else if ((local->patience = alarm_open(uv_default_loop(), on_patience_over, local)))
        alarm_set(local->patience, OR_DEFAULT(settings->start_wait_ms, DEFAULT_WAIT_MS));
    else
        chore_fail(&local->chore, &NO_MEMORY);
}

static void cancel(struct local_chore *local) {
    chore_cancel(&local->chore);
    if (local->patience) chore_finish(&local->chore);
}

static bool is_wanted(void) {
    LIST_EACH (struct local_chore, local, &server.chores, in_server)
        if (local->patience) return true;
    return false;
}

static void on_ready(void) {
    LIST_EACH (struct local_chore, local, &server.chores, in_server) start(local);
}

static void on_failure(const struct error *failure) {
    LIST_EACH (struct local_chore, local, &server.chores, in_server) {
        answer_fail_with(&local->chore.answer, failure->message, failure->remedy);
        answer_note(&local->chore.answer, NO_SANDBOX_WORDS);
        chore_finish(&local->chore);
    }
}

/* ---- Lines ---- */

static void take_message(struct bytes text) {
    AUTO(rpc_free) struct rpc rpc;
    json_t *refusal;
    if (rpc_read(&rpc, text, &refusal) < 0) {
        send_message(refusal);
    } else if (rpc_tool(&rpc, &server.offer)) {
        take_call(&rpc);
    } else if (rpc.id) {
        send_message(rpc_serve(&rpc, &server.offer));
    } else {
        LIST_EACH (struct local_chore, local, &server.chores, in_server)
            if (json_equal(local->chore.rpc.id, rpc_cancelled_id(&rpc))) cancel(local);
    }
}

static bool is_blank(struct bytes line) {
    while (line.len && strchr(" \t\r\n", line.data[line.len - 1])) line.len--;
    return line.len == 0;
}

static void take_line(void) {
    if (server.is_line_too_long)
        send_message(rpc_refuse(&(struct rpc){0}, RPC_INVALID_REQUEST,
                                "a message may have at most %llu MiB; give large files with --put",
                                MAX_MESSAGE_BYTES / MIB));
    else if (!is_blank(buffer_bytes(&server.line)))
        take_message(buffer_bytes(&server.line));
    server.is_line_too_long = false;
    buffer_free(&server.line);
}

/* A client that reads no replies is not read from. */
static void take_input(void) {
    for (struct bytes input; !outlet_is_full(server.outlet) && (input = inlet_peek()).len;) {
        const uint8_t *newline = memchr(input.data, '\n', input.len);
        size_t len = newline ? (size_t)(newline + 1 - input.data) : input.len;
        server.is_line_too_long = server.is_line_too_long || server.line.len + len > MAX_MESSAGE_BYTES ||
                                  buffer_append(&server.line, input.data, len) < 0;
        if (newline) take_line();
        inlet_consume(len);
    }
}

/* ---- The command ---- */

static void word_secrets(FILE *out, const struct permit *permit) {
    for (size_t i = 0; i < permit->plan.secrets.count; i++)
        fprintf(out,
                "%sThe variable %s stands for a secret: put it as it is into a request's header, and the "
                "real value is sent in its place.",
                ftell(out) ? " " : "", permit->plan.secrets.items[i]);
    for (size_t i = 0; i < permit->leased.count; i++)
        fprintf(out, "%sThe variable %s_FILE names a file with a secret, which you should not print.",
                ftell(out) ? " " : "", permit->leased.items[i]);
}

static json_t *word_instructions(const struct copy_plan *puts, const struct permit *permit) {
    AUTO_FREE char *text = NULL;
    size_t len;
    FILE *out = open_memstream(&text, &len);
    if (!out) return NULL;
    for (size_t i = 0; i < puts->count; i++)
        fprintf(out, "%s %s%s",
                i ? "," : "The user has given it copies of these files:", puts->copies[i].guest_path,
                i + 1 == puts->count ? "." : "");
    word_secrets(out, permit);
    return fclose(out) == 0 ? value_of_text(text) : NULL;
}

static void exit_by_signal(int signal) {
    _exit(STATUS_SIGNALED + signal);
}

static bool is_all_said(const void *data) {
    (void)data;
    return outlets_are_drained();
}

static int open_stdio(struct error *err) {
    struct outlet *notes = outlet_open(STDERR_FILENO, err);
    if (!notes || !(server.outlet = outlet_open(STDOUT_FILENO, err))) return -1;
    outlets_watch(take_input);
    if (inlet_start(take_input, err) < 0) return -1;
    say_through(notes);
    if (isatty(STDIN_FILENO)) say("waiting for an MCP client to speak; see `kiln mcp --help`");
    return 0;
}

static int serve(struct settings *settings, char **operands) {
    static const struct workshop_events events = {is_wanted, is_over, on_ready, on_failure};
    (void)operands;
    struct error err;
    if (!settings->sandbox.snapshot && !settings->sandbox.image) settings->sandbox.image = "code-interpreter";
    server.workshop = (struct workshop){settings, .events = &events};
    struct permit *permit = &server.workshop.permit;
    list_init(&server.chores);
    interrupt_catch_early(exit_by_signal);
    if (settings_complete(settings, &err) < 0 || precheck_settle(&settings->precheck, &err) < 0 ||
        permit_make(permit, settings, &err) < 0 || workshop_open(&server.workshop, &err) < 0 ||
        open_stdio(&err) < 0) {
        workshop_close(&server.workshop);
        return say_failure(&err);
    }
    json_auto_t *instructions = word_instructions(&server.workshop.puts, permit);
    server.offer.allowed = permit->plan.allow.items;
    server.offer.is_bridged = permit->plan.bridge;
    server.offer.instructions = json_string_value(instructions);
    interrupt_catch(NULL, NULL, SIGNAL_GRACE_MS);

    workshop_run(&server.workshop);
    inlet_stop();
    outlets_watch(NULL);
    LIST_EACH (struct local_chore, local, &server.chores, in_server) cancel(local);
    workshop_close(&server.workshop);
    await(is_all_said, NULL, monotonic_ms() + LAST_WORDS_MS);
    return interrupt_received() ? STATUS_SIGNALED + interrupt_received() : 0;
}

const struct command command_mcp = {
    .path = "kiln mcp",
    .summary = "Give an MCP client a sandbox, over stdin and stdout",
    .details = "The tools run code and commands, and read, write and list files. The image is\n"
               "code-interpreter unless --image names another. The VM ends when stdin closes.\n"
               "`kiln serve` offers the same tools at /mcp.\n"
               "\n"
               "In a client's config file:\n"
               "  {\"mcpServers\": {\"kiln\": {\"command\": \"kiln\", \"args\": [\"mcp\"]}}}\n",
    .options = OPTIONS(&settings_sandbox, &settings_mounts, &settings_machine,
                       GROUP("The tools",
                             {"env", "NAME[=VALUE]", "set a variable, or pass on the host's; repeatable",
                              INTO(env, settings_store_variable)},
                             {"put", "HOST:GUEST", "copy a file or folder in at the start; repeatable",
                              INTO(puts, option_list)},
                             {"soft-timeout", "TIME", "warn the model of work that takes longer",
                              NUMBER(job.soft_timeout_ms, quantity_ms, 0)},
                             {"start-wait", "TIME", "how long a call waits for the sandbox (default: 25s)",
                              NUMBER(start_wait_ms, quantity_ms, 1)}),
                       NETWORK_OPTIONS, &settings_precheck, &settings_audit, &settings_help, &settings_quiet),
    .run = serve,
};
