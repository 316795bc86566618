/* A grant takes one step at a time: it reads the store, fetches each secret that has a command, and once it
 * is closed revokes each that it has fetched. */
#include "host/store/grant.h"

#include "host/disk/members.h"
#include "host/store/audit.h"
#include "host/store/debt.h"
#include "host/store/mask.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "host/store/shell_line.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/list.h"
#include "protocol/base/text.h"
#include <string.h>

#define QUOTED_BYTES 300 /* of a failed command's stderr */

struct item {
    const char *name;
    json_t *stored;
    const char *value;
    const char *handle; /* set while it has to be revoked */
    struct debt *debt;
};

struct grant {
    uv_loop_t *loop;
    struct grant_options options;
    struct list in_process;
    struct buffer allocations; /* pointers to all else that it owns */
    struct mask *mask;

    struct item items[GRANT_MOST_SECRETS];
    size_t count;
    struct item *busy; /* whose command is running */
    const char *variables[4];
    struct kiln_secret secrets[GRANT_MOST_SECRETS + 1];
    struct kiln_header *headers;

    bool is_reading, is_closed;
    struct error failure; /* to revoke; its code is 0 if there is none */
    void (*on_closed)(void *data, const struct error *failure);
    void *closer;
};

static struct list grants = {&grants, &grants};

/* Returns the memory, which now lasts as long as the grant; or NULL. */
static void *own(struct grant *grant, void *memory) {
    if (memory && buffer_append(&grant->allocations, &memory, sizeof memory) == 0) return memory;
    free(memory);
    return NULL;
}

static char *own_joined(struct grant *grant, const char *first, const char *second) {
    char *joined;
    return asprintf(&joined, "%s%s", first, OR_DEFAULT(second, "")) < 0 ? NULL : own(grant, joined);
}

static void grant_free(struct grant *grant) {
    list_remove(&grant->in_process);
    struct bytes pointers = buffer_bytes(&grant->allocations);
    for (size_t i = 0; i < pointers.len / sizeof(void *); i++) free(((void *const *)pointers.data)[i]);
    buffer_free(&grant->allocations);
    for (size_t i = 0; i < grant->count; i++) {
        json_decref(grant->items[i].stored);
        debt_clear(grant->items[i].debt);
    }
    mask_release(grant->mask);
    free(grant);
}

void grants_mask_text(char *text) {
    LIST_EACH (struct grant, grant, &grants, in_process) mask_text(grant->mask, text);
}

/* ---- Commands ---- */

typedef void command_done(void *data, const struct bytes outputs[static SHELL_OUTPUTS],
                          const struct error *failure);

static int run_command(struct grant *grant, struct item *item, const char *which, command_done *done,
                       struct error *err) {
    grant->variables[0] = own_joined(grant, "KILN_SECRET=", text_or_null(item->stored, "name"));
    grant->variables[1] = own_joined(grant, "KILN_SANDBOX=", grant->options.sandbox);
    grant->variables[2] = own_joined(grant, "KILN_SECRET_HANDLE=", item->handle);
    if (text_count(grant->variables) < COUNT_OF(grant->variables) - 1) return error_no_memory(err);
    const struct shell_line line = {
        text_or_null(item->stored, which), grant->options.home, grant->variables, item->value, done, grant};
    if (shell_line_run(grant->loop, &line, err) < 0) return -1;
    grant->busy = item;
    return 0;
}

/* A manager's own words may hold anything, so they are for the local user alone. */
static void blame_command(const struct grant *grant, const struct item *item, const char *which,
                          struct bytes complaint, struct error *err) {
    error_format_context(err, "the command to %s the secret %s failed", which,
                         text_or_null(item->stored, "name"));
    AUTO_FREE char *words = grant->options.owner ? NULL : strdup((const char *)complaint.data);
    if (!words || !words[0]) {
        error_format_remedy(err, "`kiln secret ls --json` shows the command to the operator");
        return;
    }
    mask_text(grant->mask, words);
    size_t len = strlen(words);
    while (len > 0 && strchr("\r\n", words[len - 1])) len--;
    char escaped[QUOTED_BYTES];
    text_escape(escaped, sizeof escaped, words, len, TEXT_ONE_LINE);
    error_format_remedy(err, "it said: %s", escaped);
}

/* ---- Revoking ---- */

static void revoke_next(struct grant *grant);

static void note_unrevoked(struct grant *grant, struct item *item, struct bytes complaint,
                           const struct error *failure) {
    if (grant->failure.code) return;
    grant->failure = *failure;
    blame_command(grant, item, "revoke", complaint, &grant->failure);
}

static void on_revoked(void *data, const struct bytes outputs[static SHELL_OUTPUTS],
                       const struct error *failure) {
    struct grant *grant = data;
    struct item *item = TAKE(grant->busy);
    debt_clear(TAKE(item->debt));
    if (failure) note_unrevoked(grant, item, outputs[SHELL_STDERR], failure);
    revoke_next(grant);
}

static void revoke_next(struct grant *grant) {
    for (struct item *item = grant->items; item < grant->items + grant->count; item++) {
        if (!item->handle) continue;
        struct error err;
        int status = run_command(grant, item, "revoke", on_revoked, &err);
        item->handle = NULL;
        if (status == 0) return;
        note_unrevoked(grant, item, (struct bytes){(const uint8_t *)"", 0}, &err);
    }
    if (grant->on_closed) grant->on_closed(grant->closer, grant->failure.code ? &grant->failure : NULL);
    grant_free(grant);
}

void grant_close(struct grant *grant, void (*done)(void *data, const struct error *failure), void *data) {
    if (!grant) {
        if (done) done(data, NULL);
        return;
    }
    grant->is_closed = true;
    grant->on_closed = done;
    grant->closer = data;
    if (!grant->is_reading && !grant->busy) revoke_next(grant);
}

struct settlement {
    uv_loop_t *loop;
    const char *home;
    void (*done)(void *data, const struct error *failure);
    void *data;
    size_t count;
};

/* As a grant of that one secret, which is closed at once. */
static void settle_orphan(void *data, struct debt *debt, json_t *terms) {
    struct settlement *settlement = data;
    struct grant *grant =
        text_or_null(terms, "name") && text_or_null(terms, "revoke") ? calloc(1, sizeof *grant) : NULL;
    if (!grant) {
        debt_clear(debt);
        return;
    }
    const char *value = text_at(terms, "value");
    grant->loop = settlement->loop;
    grant->options.home = own_joined(grant, settlement->home, NULL);
    grant->options.sandbox = text_or_null(terms, "sandbox");
    grant->items[grant->count++] = (struct item){
        .stored = json_incref(terms), .value = value, .handle = text_at(terms, "handle"), .debt = debt};
    mask_add(&grant->mask, value, false);
    settlement->count++;
    grant_close(grant, settlement->done, settlement->data);
}

size_t grants_settle_orphans(uv_loop_t *loop, const char *home,
                             void (*done)(void *data, const struct error *failure), void *data) {
    struct settlement settlement = {loop, home, done, data, 0};
    debts_claim(home, settle_orphan, &settlement);
    return settlement.count;
}

/* ---- The lists ---- */

/* Of "Name: words {}", the words with the secret's placeholder for the mark. */
static char *header_value(struct grant *grant, const struct item *item, const char *header) {
    const char *start = header + strcspn(header, ":") + 1, *mark = strstr(start, SECRET_MARK);
    start += strspn(start, " ");
    char *value;
    int len = asprintf(&value, "%.*s" KILN_PLACEHOLDER("%s") "%s", (int)(mark - start), start, item->name,
                       mark + strlen(SECRET_MARK));
    return len < 0 ? NULL : own(grant, value);
}

static int make_lists(struct grant *grant, struct error *err) {
    size_t host_count = 0;
    for (size_t i = 0; i < grant->count; i++)
        host_count += json_array_size(json_object_get(grant->items[i].stored, "hosts"));
    struct kiln_header *next = grant->headers = own(grant, calloc(host_count + 1, sizeof *next));
    if (!next) return error_no_memory(err);

    for (size_t i = 0; i < grant->count; i++) {
        const struct item *item = &grant->items[i];
        const json_t *bound = json_object_get(item->stored, "hosts");
        const char **hosts = own(grant, calloc(json_array_size(bound) + 1, sizeof *hosts));
        const char *header = text_or_null(item->stored, "header");
        struct kiln_header made = {0};
        if (header) made.name = own(grant, strndup(header, strcspn(header, ":")));
        if (header) made.value = header_value(grant, item, header);
        if (!hosts || (header && (!made.name || !made.value))) return error_no_memory(err);
        for (size_t j = 0; j < json_array_size(bound); j++) {
            made.host = hosts[j] = json_string_value(json_array_get(bound, j));
            if (header) *next++ = made;
        }
        grant->secrets[i] = (struct kiln_secret){item->name, item->value, hosts[0] ? hosts : NULL};
    }
    return 0;
}

const struct kiln_secret *grant_secrets(const struct grant *grant) {
    return grant->secrets;
}

const struct kiln_header *grant_headers(const struct grant *grant) {
    return grant->headers;
}

void grant_mask_audit(const struct grant *grant, struct clerk *clerk, const char *sandbox) {
    for (const struct kiln_secret *secret = grant->secrets; secret->name; secret++)
        audit_mask(clerk, sandbox, secret->value);
}

void grant_mask_lent(struct grant *grant, struct clerk *clerk, const char *sandbox) {
    for (const struct kiln_secret *secret = grant->secrets; secret->name; secret++) {
        mask_add(&grant->mask, secret->value, true);
        if (clerk) audit_mask_lent(clerk, sandbox, secret->value);
    }
}

/* ---- Fetching ---- */

static command_done on_fetched;

/* What follows each step on the way to being ready. */
static void go_on(struct grant *grant, const struct error *failure) {
    if (grant->is_closed) {
        revoke_next(grant);
        return;
    }
    struct item *item = grant->items, *end = item + grant->count;
    while (item < end && item->value) item++;
    struct error err;
    if (!failure &&
        (item < end ? run_command(grant, item, "fetch", on_fetched, &err) : make_lists(grant, &err)) < 0)
        failure = &err;
    if (!grant->busy) grant->options.on_ready(grant->options.data, failure);
}

static int record_debt(const struct grant *grant, struct item *item, struct error *err) {
    json_auto_t *terms =
        json_pack("{ss ss so so so}", "name", text_or_null(item->stored, "name"), "revoke",
                  text_or_null(item->stored, "revoke"), "value", value_of_text(item->value), "handle",
                  value_of_text(item->handle), "sandbox", value_of_text(grant->options.sandbox));
    if ((item->debt = debt_record(grant->options.home, terms, err))) return 0;
    err->code = EIO;
    return -1;
}

/* Whatever a command has been given must be revoked, even if it cannot be used. */
static int take_fetched(struct grant *grant, struct item *item, const struct bytes *outputs,
                        const struct error *failure, struct error *err) {
    size_t len;
    item->value = own(grant, secret_tidy(outputs[SHELL_STDOUT], &len));
    if (text_or_null(item->stored, "revoke") && (!failure || outputs[SHELL_FD_3].len))
        item->handle = own(grant, secret_tidy(outputs[SHELL_FD_3], &(size_t){0}));
    if (!item->value || mask_add(&grant->mask, item->value, false) < 0) return error_no_memory(err);
    if (item->handle && record_debt(grant, item, err) < 0) return -1;
    if (failure) *err = *failure;
    if (!failure && secret_check_value(item->value, len, err) == 0) return 0;
    blame_command(grant, item, "fetch", outputs[SHELL_STDERR], err);
    err->code = EIO;
    return -1;
}

static void on_fetched(void *data, const struct bytes outputs[static SHELL_OUTPUTS],
                       const struct error *failure) {
    struct grant *grant = data;
    struct error err;
    go_on(grant, take_fetched(grant, TAKE(grant->busy), outputs, failure, &err) < 0 ? &err : NULL);
}

/* ---- Reading ---- */

static int find_stored(struct grant *grant, struct item *item, const json_t *all, struct error *err) {
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *stored = json_array_get(all, i);
        if (strcasecmp(secret_reference(stored), item->name) != 0) continue;
        item->stored = json_incref(stored);
        item->value = text_or_null(stored, "value");
        return item->value && mask_add(&grant->mask, item->value, false) < 0 ? error_no_memory(err) : 0;
    }
    return error_set(err, ENOENT, "there is no secret named '%.*s'", SECRET_NAME_BYTES, item->name);
}

static void on_read(void *data, json_t *all, const struct error *failure) {
    struct grant *grant = data;
    grant->is_reading = false;
    struct error err;
    for (size_t i = 0; !failure && i < grant->count; i++)
        if (find_stored(grant, &grant->items[i], all, &err) < 0) failure = &err;
    go_on(grant, failure);
}

static int add_item(struct grant *grant, const char *name, struct error *err) {
    for (size_t i = 0; i < grant->count; i++)
        if (strcmp(grant->items[i].name, name) == 0) return 0;
    if (grant->count == GRANT_MOST_SECRETS)
        return error_set(err, EINVAL, "a sandbox takes at most %d secrets", GRANT_MOST_SECRETS);
    return (grant->items[grant->count++].name = own_joined(grant, name, NULL)) ? 0 : error_no_memory(err);
}

static int begin(struct grant *grant, const struct grant_options *options, struct error *err) {
    const char **texts[] = {&grant->options.home, &grant->options.owner, &grant->options.sandbox};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (*texts[i] && !(*texts[i] = own_joined(grant, *texts[i], NULL))) return error_no_memory(err);
    for (const char *const *name = options->names; name && *name; name++)
        if (add_item(grant, *name, err) < 0) return -1;
    const struct secret_request request = {.deed = SECRET_REVEAL, .owner = options->owner};
    return secrets_ask(grant->loop, options->home, &request, on_read, grant, err);
}

int grant_open(uv_loop_t *loop, const struct grant_options *options, struct grant **opened,
               struct error *err) {
    struct grant *grant = malloc(sizeof *grant);
    if (!grant) return error_no_memory(err);
    *grant = (struct grant){.loop = loop, .options = *options, .is_reading = true};
    if (begin(grant, options, err) < 0) {
        grant_free(grant);
        return -1;
    }
    list_append(&grants, &grant->in_process);
    *opened = grant;
    return 0;
}
