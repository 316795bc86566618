/* The secrets are fetched while the VM starts: first those for requests, then those to lend. */
#include "host/cli/outfit.h"

#include "host/cli/library.h"
#include "host/cli/say.h"
#include "host/loop/handles.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MOST_SAID 20
#define HELD_PATHS_BYTES (64 * KIB)

/* ---- Connections ---- */

/* Once for the whole program, however many sandboxes try. */
static void say_refusal(const struct outfit *outfit, const struct kiln_connection *connection) {
    static struct refusals said;
    static size_t count;
    const json_t *entry = count > MOST_SAID ? NULL : refusals_note(&said, connection);
    if (!entry) return;
    char words[REFUSAL_WORDS_BYTES];
    refusal_word(words, entry);
    if (outfit->make_way) outfit->make_way();
    if (count++ < MOST_SAID)
        say("%s", words);
    else
        say("more connections have failed%s",
            outfit->logbook->clerk ? "; `kiln audit --kind " CONNECTION_KIND "` lists them" : "");
}

static const char *limit_behind(const struct kiln_connection *connection) {
    if (connection->passage != KILN_REFUSED || !connection->port) return "";
    int code = connection->error->code;
    return code == EDQUOT ? "; see --max-traffic" : code == EAGAIN ? "; see --max-connections" : "";
}

/* Masked, since a program that holds a lease can put it into a name. */
static void tell_refusal(struct outfit *outfit, struct kiln_connection connection) {
    kiln_error error = {.code = connection.error->code};
    snprintf(error.message, sizeof error.message, "%.700s%s", connection.error->message,
             limit_behind(&connection));
    AUTO_FREE char *host = strdup(connection.host), *rule = strdup(connection.rule);
    if (!host || !rule) return;
    for (char **text = (char *[]){error.message, host, rule, NULL}; *text; text++) grants_mask_text(*text);
    connection.error = &error;
    connection.host = host;
    connection.rule = rule;
    refusals_note(&outfit->refusals, &connection);
    if (!outfit->permit->settings->quiet) say_refusal(outfit, &connection);
}

static void on_connection(kiln_sandbox *sandbox, const struct kiln_connection *connection, void *data) {
    (void)sandbox;
    struct outfit *outfit = data;
    struct logbook *logbook = outfit->logbook;
    if (logbook->clerk)
        audit_connection(logbook->clerk, (struct audit_event){.actor = logbook->actor, .sandbox = outfit->id},
                         connection);
    if (is_refusal(connection)) tell_refusal(outfit, *connection);
}

/* ---- Revocations ---- */

struct revocation {
    struct logbook *logbook;
    void (*make_way)(void);
    char sandbox[64];
};

static size_t revoking;

/* Even with --quiet, as a credential is left in force. */
static void on_revoked(void *data, const struct error *failure) {
    AUTO_FREE struct revocation *revocation = data;
    revoking--;
    if (!failure) return;
    if (revocation && revocation->make_way) revocation->make_way();
    say_error(failure);
    if (!revocation) return;
    logbook_record(revocation->logbook,
                   (struct audit_event){.kind = "secret",
                                        .sandbox = revocation->sandbox,
                                        .detail = json_pack("{ss so}", "action", "revoke", "error",
                                                            value_of_text(failure->message))});
}

static void revoke_grant(const struct outfit *outfit, struct grant *grant) {
    if (!grant) return;
    struct revocation *revocation = malloc(sizeof *revocation);
    if (revocation) {
        *revocation = (struct revocation){.logbook = outfit->logbook, .make_way = outfit->make_way};
        memcpy(revocation->sandbox, outfit->id, sizeof outfit->id);
    }
    revoking++;
    grant_close(grant, on_revoked, revocation);
}

static void settle_orphans_once(const char *home) {
    static bool has_looked;
    if (has_looked) return;
    has_looked = true;
    size_t count = grants_settle_orphans(uv_default_loop(), home, on_revoked, NULL);
    revoking += count;
}

/* ---- Getting ready ---- */

static void conclude(struct outfit *outfit, const struct error *failure) {
    if (!outfit->is_pending) return;
    outfit->is_pending = false;
    if (failure) outfit->failure = *failure;
    if (outfit->on_ready) outfit->on_ready(outfit->data, failure);
}

static void conclude_with(struct outfit *outfit, const kiln_error *cause) {
    struct error err;
    library_error(&err, cause);
    conclude(outfit, &err);
}

/* Takes the lines "NAME_FILE=path", of which the last is followed by an empty one. */
static int take_held_paths(struct outfit *outfit, struct error *err) {
    char *lines = (char *)outfit->held_paths.memory;
    const char *last = memmem(lines, outfit->held_paths.len, "\n\n", 2);
    for (char *end; lines < last && (end = strchr(lines, '\n')); lines = end + 1) {
        *end = '\0';
        if (words_append(&outfit->cell_env, lines, err) < 0) return -1;
    }
    return 0;
}

static void on_holder_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len,
                             void *data) {
    struct outfit *outfit = data;
    struct buffer *paths = &outfit->held_paths;
    if (!outfit->is_pending || from != KILN_STDOUT) return;
    if (paths->len + len > HELD_PATHS_BYTES || memchr(bytes, '\0', len) ||
        buffer_append(paths, bytes, len) < 0) {
        kiln_job_cancel(job);
    } else if (memmem(paths->memory, paths->len, "\n\n", 2)) {
        struct error err;
        conclude(outfit, take_held_paths(outfit, &err) < 0 ? &err : NULL);
    }
}

static void on_holder_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    static const kiln_error early = {EIO, "the job that holds the leases has ended", ""};
    conclude_with(data, OR_DEFAULT(result->error, &early));
}

static void on_holder_late(void *data) {
    conclude(data, &(struct error){ETIMEDOUT, "the guest has not taken the leases in time",
                                   "a longer --grace gives it more"});
}

/* Whoever sets a timeout is counting on kiln to come back. */
static void limit_holder(struct outfit *outfit) {
    const struct settings *settings = outfit->permit->settings;
    if (settings->job.timeout_ms) outfit->patience = alarm_open(uv_default_loop(), on_holder_late, outfit);
    if (outfit->patience)
        alarm_set(outfit->patience,
                  settings->job.timeout_ms + OR_DEFAULT(settings->sandbox.grace_ms, DEFAULT_GRACE_MS));
}

/* Only a job can hold a lease. So for cells, one does nothing else, as their user, and says where they are.
 */
static void start_holder(struct outfit *outfit) {
    static const char script[] =
        "for name; do eval \"echo ${name}_FILE=\\$${name}_FILE\"; done; echo; read -r _";
    const char *argv[4 + GRANT_MOST_SECRETS + 1] = {"sh", "-c", script, "leases"};
    for (size_t i = 0; outfit->leases[i].name; i++) argv[4 + i] = outfit->leases[i].name;
    const struct kiln_job_options options = {.size = sizeof options,
                                             .argv = argv,
                                             .user = outfit->user,
                                             .flags = KILN_JOB_INPUT,
                                             .on_output = on_holder_output,
                                             .on_done = on_holder_done,
                                             .data = outfit,
                                             .leases = outfit->leases};
    limit_holder(outfit);
    kiln_error cause;
    if (kiln_job_start(outfit->sandbox, &options, NULL, &cause) < 0) conclude_with(outfit, &cause);
}

static void log_grant(struct outfit *outfit, const struct grant *grant, const char *action) {
    for (const struct kiln_secret *secret = grant_secrets(grant); secret->name; secret++)
        logbook_record(outfit->logbook, (struct audit_event){.kind = "secret",
                                                             .sandbox = outfit->id,
                                                             .text = secret->name,
                                                             .detail = json_pack("{ss}", "action", action)});
}

static void on_lent(void *data, const struct error *failure) {
    struct outfit *outfit = data;
    if (failure || !outfit->sandbox) {
        conclude(outfit, failure);
        return;
    }
    grant_mask_lent(outfit->lent, outfit->logbook->clerk, outfit->id);
    log_grant(outfit, outfit->lent, "lease");
    const struct kiln_secret *secrets = grant_secrets(outfit->lent);
    for (size_t i = 0; secrets[i].name; i++)
        outfit->leases[i] =
            (struct kiln_lease){secrets[i].name, secrets[i].value, outfit->permit->lease_ms[i]};
    if (outfit->runs_cells)
        start_holder(outfit);
    else
        conclude(outfit, NULL);
}

static int ask(struct outfit *outfit, const struct words *names, struct grant **grant,
               void (*then)(void *data, const struct error *failure), struct error *err) {
    const struct grant_options options = {
        .home = outfit->home, .sandbox = outfit->id, .names = names->items, .on_ready = then, .data = outfit};
    settle_orphans_once(outfit->home);
    return grant_open(uv_default_loop(), &options, grant, err);
}

static void on_secrets(void *data, const struct error *failure) {
    struct outfit *outfit = data;
    if (failure || !outfit->sandbox) {
        conclude(outfit, failure);
        return;
    }
    if (outfit->logbook->clerk) grant_mask_audit(outfit->secrets, outfit->logbook->clerk, outfit->id);
    log_grant(outfit, outfit->secrets, "bind");
    const struct permit *permit = outfit->permit;
    const struct kiln_secrets_options options = {.size = sizeof options,
                                                 .secrets = grant_secrets(outfit->secrets),
                                                 .headers = grant_headers(outfit->secrets),
                                                 .authority = permit->settings->network.authority};
    kiln_error cause;
    struct error err;
    if (kiln_secrets_set(outfit->sandbox, &options, &cause) < 0)
        conclude_with(outfit, &cause);
    else if (permit->leased.count == 0)
        conclude(outfit, NULL);
    else if (ask(outfit, &permit->leased, &outfit->lent, on_lent, &err) < 0)
        conclude(outfit, &err);
}

int outfit_open(struct outfit *outfit, kiln_broker *broker, kiln_sandbox *sandbox, struct error *err) {
    const struct permit *permit = outfit->permit;
    outfit->sandbox = sandbox;
    outfit->home = kiln_broker_home(broker);
    snprintf(outfit->id, sizeof outfit->id, "%s", kiln_sandbox_id(sandbox));
    const struct words *env = &permit->settings->env;
    for (size_t i = 0; i < env->count; i++)
        if (words_append(&outfit->cell_env, env->items[i], err) < 0) return -1;

    struct kiln_network_options options = permit->plan.options;
    options.on_connection = on_connection;
    options.data = outfit;
    kiln_error cause;
    if (kiln_network_set(sandbox, &options, &cause) < 0) return library_error(err, &cause);
    int status = permit->plan.secrets.count
                     ? ask(outfit, &permit->plan.secrets, &outfit->secrets, on_secrets, err)
                 : permit->leased.count ? ask(outfit, &permit->leased, &outfit->lent, on_lent, err)
                                        : 0;
    outfit->is_pending = outfit->secrets || outfit->lent;
    return status;
}

const struct kiln_lease *outfit_leases(const struct outfit *outfit) {
    return outfit->leases[0].name ? outfit->leases : NULL;
}

/* ---- The end ---- */

void outfit_note_end(struct outfit *outfit) {
    outfit->sandbox = NULL;
    conclude(outfit, OUTFIT_TOO_LATE);
}

void outfit_close(struct outfit *outfit) {
    revoke_grant(outfit, outfit->secrets);
    revoke_grant(outfit, outfit->lent);
    alarm_close(&outfit->patience);
    words_free(&outfit->cell_env);
    buffer_free(&outfit->held_paths);
    refusals_free(&outfit->refusals);
    *outfit = (struct outfit){0};
}

bool outfits_are_revoked(const void *unused) {
    (void)unused;
    return revoking == 0;
}
