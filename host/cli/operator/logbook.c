#include "host/cli/operator/logbook.h"

#include "host/cli/await.h"
#include "host/cli/operator/config.h"
#include "host/cli/say.h"
#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <pwd.h>

#define PATIENCE_MS 5000
#define LIMITS_FORMAT 1

/* ---- Limits ---- */

int logbook_leave_limits(const char *home, const struct settings *settled, struct error *err) {
    if (!settings_has(settled, "config") && !settings_has(settled, "audit-retention") &&
        !settings_has(settled, "audit-size")) {
        char path[PATH_MAX];
        if (home_file_path(path, home, AUDIT_LIMITS_FILE, err) < 0) return -1;
        return unlink(path) < 0 && errno != ENOENT ? error_errno(err, "remove %s", path) : 0;
    }
    const struct clerk_options *limits = &settled->operating.api.terms.audit;
    json_auto_t *document =
        json_pack("{si sI sI}", "format", LIMITS_FORMAT, "retention_ms", (json_int_t)limits->retention_ms,
                  "max_bytes", (json_int_t)limits->max_bytes);
    AUTO_FREE char *text = json_dumps(document, 0);
    return text ? home_file_replace(home, AUDIT_LIMITS_FILE, text, err) : error_no_memory(err);
}

static int read_limits(struct clerk_options *limits, const char *home, struct error *err) {
    AUTO(config_free) struct config config;
    if (config_load(&config, &(struct settings){0}, home, err) < 0) return -1;
    *limits = config.settled.operating.api.terms.audit;

    char path[PATH_MAX];
    json_auto_t *left = NULL;
    if (home_file_path(path, home, AUDIT_LIMITS_FILE, err) < 0) return -1;
    if (document_load(&left, path, LIMITS_FORMAT, err) < 0)
        return err->code == ENOENT || err->code == ENOTDIR ? 0 : -1;
    limits->retention_ms = (uint64_t)number_at(left, "retention_ms");
    limits->max_bytes = (uint64_t)number_at(left, "max_bytes");
    return 0;
}

/* ---- Writing ---- */

static void on_failure(void *data, const struct error *failure) {
    struct logbook *logbook = data;
    if (!logbook->failure.code) logbook->failure = *failure;
}

/* Settings that cannot be read might have forbidden keeping output, or removing events. So neither is done.
 */
void logbook_open(struct logbook *logbook, const char *home) {
    struct clerk_options options;
    struct error err;
    if (read_limits(&options, home, &err) < 0) {
        on_failure(logbook, &err);
        options = (struct clerk_options){0};
    }
    options.on_failure = on_failure;
    options.data = logbook;
    if (clerk_open_lazily(uv_default_loop(), home, &options, &logbook->clerk, &err) < 0)
        on_failure(logbook, &err);

    const struct passwd *user = getpwuid(getuid());
    if (user)
        snprintf(logbook->actor, sizeof logbook->actor, "%s", user->pw_name);
    else
        snprintf(logbook->actor, sizeof logbook->actor, "%u", getuid());
}

void logbook_record(struct logbook *logbook, struct audit_event event) {
    event.actor = logbook->actor;
    if (logbook->clerk)
        audit_record(logbook->clerk, &event);
    else
        json_decref(event.detail);
}

static void on_synced(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct logbook *logbook = data;
    logbook->is_synced = true;
    if (failure) on_failure(logbook, failure);
}

static bool is_synced(const void *data) {
    return ((const struct logbook *)data)->is_synced;
}

static void finish_writing(struct logbook *logbook) {
    static const struct error late = {EBUSY, "the database is locked, or its disk is too slow", ""};
    struct clerk *clerk = TAKE(logbook->clerk);
    clerk_sync(clerk, on_synced, logbook);
    if (await(is_synced, logbook, monotonic_ms() + PATIENCE_MS)) {
        clerk_close(clerk);
    } else {
        clerk_abandon(clerk);
        on_failure(logbook, &late);
    }
}

void logbook_close(struct logbook *logbook, bool is_quiet) {
    if (logbook->clerk) finish_writing(logbook);
    if (!logbook->failure.code || is_quiet) return;
    error_format_context(&logbook->failure, "warning: this is not fully in the audit log");
    say_error(&logbook->failure);
}
