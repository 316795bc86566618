/* `kiln secret`: stores, lists and removes secrets. */
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/library.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/secret_input.h"
#include "host/disk/members.h"
#include "host/store/keyring.h"
#include "host/store/mask.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>

#define HOST_TEXT_BYTES 512 /* more than the store takes */

static void log_change(const char *home, const json_t *secret, const char *action) {
    struct logbook logbook = {0};
    logbook_open(&logbook, home);
    json_t *detail = json_pack("{ss sO}", "action", action, "hosts", json_object_get(secret, "hosts"));
    logbook_record(&logbook, (struct audit_event){.kind = "secret",
                                                  .owner = text_or_null(secret, "owner"),
                                                  .text = text_or_null(secret, "name"),
                                                  .detail = detail});
    logbook_close(&logbook, false);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

/* Logs it if there is an action. */
static json_t *carry_out(const struct settings *settings, struct secret_request request, const char *action,
                         struct error *err) {
    char home[PATH_MAX];
    request.owner = settings->operating.query.owner;
    request.is_operator = true;
    json_t *result = home_find(home, err) < 0 ? NULL : secrets_do(home, &request, err);
    if (result && action) log_change(home, result, action);
    if (!result && err->code == ENOENT) error_format_remedy(err, "see `kiln secret ls`");
    return result;
}

/* ---- Setting ---- */

static int check_owner(const char *owner, struct error *err) {
    char home[PATH_MAX];
    if (strcmp(owner, DEFAULT_OWNER) == 0) return 0; /* whose key the first server makes */
    json_auto_t *keys = home_find(home, err) < 0 ? NULL : keyring_list(home, err);
    if (!keys) return -1;
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (strcmp(text_or_null(json_array_get(keys, i), "owner"), owner) == 0) return 0;
    error_format(err, ENOENT, "no key has the owner '%.100s'", owner);
    return error_remedy(err, "see `kiln key ls`");
}

static int check_operands(const struct settings *settings, char **operands, struct error *err) {
    const char *name = operands[0], *owner = settings->operating.query.owner;
    if (operands[1] || strchr(name, '=')) {
        error_format(err, EINVAL, "a value on the command line can be seen by other users, and is not taken");
        return error_remedy(err, "give only the name, and type the value when asked, or pipe it in");
    }
    if (secret_check_name(name, err) < 0) return -1;
    if (settings->secret.fetch && settings->secret.file)
        return error_set(err, EINVAL, "--fetch and --from-file both give the value");
    if (owner) return check_owner(owner, err);
    if (!isdigit((unsigned char)name[0]) && !strpbrk(name, ".-")) return 0;
    error_format(err, EINVAL, "'%s' cannot name the variable that --secret and --lease set", name);
    return error_remedy(err, "use letters, digits and '_', with no digit first");
}

static bool is_preset(const char *host) {
    static const char *const presets[] = {"pypi", "npm", "debian", "github"};
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (strcasecmp(host, presets[i]) == 0) return true;
    return false;
}

/* People paste a service's URL. */
static json_t *spell_host(const char *typed) {
    static const char secure[] = "https://", plain[] = "http://";
    bool is_secure = strncasecmp(typed, secure, strlen(secure)) == 0,
         is_plain = strncasecmp(typed, plain, strlen(plain)) == 0;
    const char *host = typed + (is_secure ? strlen(secure) : is_plain ? strlen(plain) : 0);
    int len = (int)strlen(host) - (host[0] && host[strlen(host) - 1] == '/');
    char text[HOST_TEXT_BYTES];
    snprintf(text, sizeof text, "%s%.*s%s", is_secure ? secure : "", len, host,
             is_plain && !strchr(host, ':') ? ":80" : "");
    return value_of_text(text);
}

static int check_host(const char *host, struct error *err) {
    const char *rule = secret_rule(host);
    kiln_error cause;
    if (is_preset(rule)) {
        error_format(err, EINVAL, "%s stands for many hosts, and a secret should go to few", rule);
        return error_remedy(err, "name each, as in --host api.github.com");
    }
    if (strchr(rule, '/')) {
        error_format(err, EINVAL, "a secret is bound to a whole host, and not to a path or a range");
        return error_remedy(err, "give a name such as api.example.com, with nothing after it but a :PORT");
    }
    const struct kiln_rules rules = {.allow = (const char *const[]){rule, NULL}};
    return kiln_rules_check(&rules, &cause) < 0 ? library_error(err, &cause) : 0;
}

static int add_hosts(json_t *hosts, const struct words *lists, struct error *err) {
    AUTO(words_free_owned) struct words typed = {0};
    for (size_t i = 0; i < lists->count; i++)
        if (words_split(&typed, lists->items[i], err) < 0) return -1;
    for (size_t i = 0; i < typed.count; i++) {
        json_t *host = spell_host(typed.items[i]);
        if (json_array_append_new(hosts, host) < 0) return error_no_memory(err);
        if (check_host(json_string_value(host), err) < 0) return error_wrap(err, "--host");
    }
    return 0;
}

/* Only warnings, as a password may be like that. */
static void warn_of_value(const char *value) {
    size_t len = strlen(value);
    if (len < MASK_LEAST_BYTES) say("warning: so short a value is not masked in logs");
    if (isblank((unsigned char)value[0]) || isblank((unsigned char)value[len - 1]))
        say("warning: the value begins or ends with a space or a tab, which is kept");
}

/* Hosts and header go together, and stay if neither is given, so that a value is rotated by its name alone.
 */
static json_t *gather_fields(const struct secret_choices *chosen, const char *name, struct error *err) {
    json_auto_t *fields =
        json_pack("{so so}", "fetch", value_of_text(chosen->fetch), "revoke", value_of_text(chosen->revoke));
    if (chosen->hosts.count || chosen->header) {
        json_object_set_new(fields, "hosts", json_array());
        if (add_hosts(json_object_get(fields, "hosts"), &chosen->hosts, err) < 0) return NULL;
        json_object_set_new(fields, "header", value_of_text(chosen->header));
    }
    if (chosen->fetch || chosen->revoke) return TAKE(fields);
    json_t *value = secret_input_read(name, chosen->file, err);
    if (!value) return NULL;
    warn_of_value(json_string_value(value));
    json_object_set_new(fields, "value", value);
    return TAKE(fields);
}

static int set_secret(struct settings *settings, char **operands) {
    struct error err = NO_MEMORY;
    if (check_operands(settings, operands, &err) < 0) return say_failure(&err);
    json_auto_t *fields = gather_fields(&settings->secret, operands[0], &err);
    const struct secret_request request = {.deed = SECRET_SET, .name = operands[0], .fields = fields};
    json_auto_t *secret = fields ? carry_out(settings, request, "set", &err) : NULL;
    if (!secret) return say_failure(&err);
    if (settings->json) show_json(secret);
    return 0;
}

/* ---- Listing and removing ---- */

static void add_row(json_t *table, const json_t *secret) {
    char hosts[1024] = "";
    const json_t *bound = json_object_get(secret, "hosts");
    for (size_t i = 0, len = 0; i < json_array_size(bound); i++, len = strlen(hosts))
        snprintf(hosts + len, sizeof hosts - len, "%s%s", i ? "," : "",
                 json_string_value(json_array_get(bound, i)));
    const char *source = text_or_null(secret, "revoke")  ? "fetched, revoked"
                         : text_or_null(secret, "fetch") ? "fetched"
                                                         : "stored";
    TABLE_ADD(table, text_or_null(secret, "name"), hosts[0] ? hosts : "-",
              OR_DEFAULT(text_or_null(secret, "header"), "-"), source,
              OR_DEFAULT(text_or_null(secret, "updated"), "-"));
}

static int list_secrets(struct settings *settings, char **operands) {
    (void)operands;
    struct error err;
    json_auto_t *secrets = carry_out(settings, (struct secret_request){.deed = SECRET_LIST}, NULL, &err);
    if (!secrets) return say_failure(&err);
    if (settings->json) {
        show_json(secrets);
        return 0;
    }
    json_auto_t *table = json_array();
    TABLE_ADD(table, "NAME", "HOSTS", "HEADER", "VALUE", "UPDATED");
    for (size_t i = 0; i < json_array_size(secrets); i++) add_row(table, json_array_get(secrets, i));
    show_table(table);
    return 0;
}

static int remove_secret(struct settings *settings, char **operands) {
    struct error err;
    const struct secret_request request = {.deed = SECRET_REMOVE, .name = operands[0]};
    json_auto_t *secret = carry_out(settings, request, "remove", &err);
    if (!secret) return say_failure(&err);
    if (settings->json) show_json(secret);
    return 0;
}

static const struct option_spec set_specs[] = {
    {"host", "HOST[:PORT]", "whose requests may carry it, or *.DOMAIN; repeatable",
     INTO(secret.hosts, option_list)},
    {"header", "TEMPLATE", "add this to each of them, with " SECRET_MARK " for the value",
     TEXT(secret.header)},
    {"from-file", "FILE", "read the value from here (default: stdin)", TEXT(secret.file)},
    {"fetch", "LINE", "a shell line that prints a new value for each sandbox", TEXT(secret.fetch)},
    {"revoke", "LINE", "one that gets that value on stdin when the sandbox ends", TEXT(secret.revoke)},
    {0},
};

static const struct option_spec owner_specs[] = {
    {"owner", "NAME", "that of API keys (default: none, for commands with no server)",
     TEXT(operating.query.owner)},
    {0},
};

static const struct option_group set_options = {"The secret", set_specs};
static const struct option_group owner_options = {"Whose", owner_specs};
static const struct option_group *const plain_options[] = {&owner_options, &settings_help, &settings_json,
                                                           NULL};

static const struct command command_secret_set = {
    .path = "kiln secret set",
    .synonyms = SYNONYMS("add", "create", "put"),
    .operands = "NAME",
    .summary = "Store a secret, or replace its value",
    .details = "On a terminal it asks for the value. Without --host and --header, a secret that\n"
               "is there already keeps its own.\n"
               "\n"
               "Example:\n"
               "  kiln secret set API_KEY --host api.example.com < key.txt\n"
               "  kiln run --secret API_KEY -- sh -c \\\n"
               "      'curl -H \"Authorization: Bearer $API_KEY\" https://api.example.com/'\n",
    .options = OPTIONS(&set_options, &owner_options, &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS, /* so that a value typed there is not quoted back */
    .run = set_secret,
};

static const struct command command_secret_ls = {
    .path = "kiln secret ls",
    .synonyms = SYNONYMS("list"),
    .summary = "List the secrets, without their values",
    .options = plain_options,
    .run = list_secrets,
};

static const struct command command_secret_rm = {
    .path = "kiln secret rm",
    .synonyms = SYNONYMS("delete", "remove"),
    .operands = "NAME",
    .summary = "Remove a secret",
    .options = plain_options,
    .least_operands = 1,
    .most_operands = 1,
    .run = remove_secret,
};

const struct command command_secret = {
    .path = "kiln secret",
    .summary = "Manage the secrets that sandboxes use without holding them",
    .details = "These work with or without a server. A sandbox keeps the values that it was given.\n",
    .subcommands =
        (const struct command *const[]){&command_secret_set, &command_secret_ls, &command_secret_rm, NULL},
};
