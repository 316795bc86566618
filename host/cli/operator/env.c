/* `kiln env`: prints the variables that point E2B's SDKs at the server. */
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/interrupt.h"
#include "host/cli/operator/trust.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/cli/whereabouts.h"
#include "host/store/home_file.h"
#include "host/store/keyring.h"
#include "host/store/shell_words.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"

#define DEFAULT_WAIT_MS 10000
#define NOWHERE "http://127.0.0.1:1"

/* `eval` of nothing succeeds, and an SDK with no URL sends its user's code to E2B's cloud. */
static const char dead_end[] = "export E2B_API_URL=" NOWHERE "\n"
                               "export E2B_SANDBOX_URL=" NOWHERE "\n"
                               "export E2B_VOLUME_API_URL=" NOWHERE "\n"
                               "export E2B_DOMAIN=localhost\n"
                               "false\n";

struct variable {
    const char *name, *value; /* one with no value is left out */
};

static bool is_set(const char *variable) {
    return OR_DEFAULT(getenv(variable), "")[0];
}

/* Better to hear of a dead key now than from inside an agent. */
static int check_key(const char *secret, struct error *err) {
    char home[PATH_MAX];
    struct keyring *keyring;
    if (home_find(home, err) < 0 || keyring_open(home, &keyring, err) < 0) return -1;
    bool is_known = keyring_find(keyring, secret, &(struct api_key){0});
    keyring_close(keyring);
    if (is_known) return 0;
    error_format(err, EACCES, "the key in %s is revoked or unknown",
                 is_set("KILN_API_KEY") ? "KILN_API_KEY" : "the home's file " SAVED_KEY_FILE);
    return error_remedy(err, "make one with `kiln key create NAME --save`");
}

static int print_json(const struct variable *variables) {
    json_auto_t *object = json_object();
    for (; variables->name; variables++)
        if (variables->value) json_object_set_new(object, variables->name, value_of_text(variables->value));
    show_json(object);
    return 0;
}

static int print_exports(const struct variable *variables) {
    for (; variables->name; variables++) {
        if (!variables->value) continue;
        AUTO_FREE char *quoted = shell_words((const char *const[]){variables->value, NULL});
        if (!quoted) return say_failure(&NO_MEMORY);
        printf("export %s=%s\n", variables->name, quoted);
    }
    return 0;
}

/* Such as that of `timeout`, during the wait. */
static void on_signal(int number) {
    write_all(STDOUT_FILENO, dead_end, sizeof dead_end - 1);
    _exit(STATUS_SIGNALED + number);
}

static int print_variables(struct settings *settings, char **operands) {
    (void)operands;
    if (!settings->json) interrupt_catch_early(on_signal);
    struct whereabouts where;
    struct error err;
    uint64_t wait_ms = settings_has(settings, "wait") ? settings->operating.wait_ms : DEFAULT_WAIT_MS;
    if (whereabouts_find(&where, wait_ms, &err) < 0 ||
        (!is_set("KILN_URL") && check_key(where.key, &err) < 0))
        return say_failure(&err);

    char for_python[PATH_MAX], for_node[PATH_MAX];
    const char *own = where.certificate;
    if (own[0] && (trust_extend(for_python, getenv("SSL_CERT_FILE"), own, "trusted.pem", &err) < 0 ||
                   trust_extend(for_node, getenv("NODE_EXTRA_CA_CERTS"), own, "trusted-node.pem", &err) < 0))
        return say_failure(&err);
    const struct variable variables[] = {
        {"E2B_API_URL", where.url},
        {"E2B_SANDBOX_URL", where.url},
        {"E2B_VOLUME_API_URL", where.url},
        {"E2B_DOMAIN", "localhost"}, /* so that no other URL leads to E2B's own hosts */
        {"E2B_API_KEY", where.key},
        {"E2B_DEBUG", "false"}, /* with it, the SDKs only pretend to create and to kill */
        {"SSL_CERT_FILE", own[0] ? for_python : NULL},
        {"NODE_EXTRA_CA_CERTS", own[0] ? for_node : NULL},
        {0},
    };
    return settings->json ? print_json(variables) : print_exports(variables);
}

static const struct option_spec own_specs[] = {
    {"wait", "TIME", "how long to wait for a server to be started (default: 10s)",
     NUMBER(operating.wait_ms, quantity_ms, 0)},
    {0},
};

static const struct option_group own_options = {NULL, own_specs};

const struct command command_env = {
    .path = "kiln env",
    .summary = "Print the variables that point E2B's SDKs at the server",
    .details = "Once a server has been started, this waits until it serves, which takes some\n"
               "minutes if it has images to build. If it fails, it prints URLs that lead nowhere\n"
               "and then `false`, so that no SDK turns to E2B's cloud.\n"
               "\n"
               "Example:\n"
               "  eval \"$(kiln env)\" && python my_agent.py\n",
    .options = OPTIONS(&settings_help, &own_options, &settings_json),
    .run = print_variables,
    .stdout_on_failure = dead_end,
};
