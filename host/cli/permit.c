#include "host/cli/permit.h"

#include "host/cli/home.h"
#include "host/cli/library.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "protocol/base/cleanup.h"
#include <string.h>
#include <sys/resource.h>

static int refuse(const char *cause, const char *remedy, struct error *err) {
    error_format(err, EINVAL, "%s", cause);
    return error_remedy(err, "%s", remedy);
}

/* ---- Secrets ---- */

static json_t *look_up(const char *name, struct error *err) {
    char home[PATH_MAX];
    if (secret_check_name(name, err) < 0 || home_find(home, err) < 0) return NULL;
    json_t *secret = secrets_do(home, &(struct secret_request){.deed = SECRET_GET, .name = name}, err);
    if (!secret && err->code == ENOENT)
        error_format_remedy(err, "store it with `kiln secret set %s`, or see `kiln secret ls`", name);
    return secret;
}

static int add_placeholder(struct permit *permit, struct settings *settings, const char *name,
                           struct error *err) {
    char *variable;
    if (asprintf(&variable, "%s=" KILN_PLACEHOLDER("%s"), name, name) < 0) return error_no_memory(err);
    if (words_append(&permit->variables, variable, err) == 0)
        return settings_store_variable(NULL, variable, &settings->env, err);
    free(variable);
    return -1;
}

static int add_secret(struct permit *permit, struct settings *settings, const char *name, struct error *err) {
    json_auto_t *secret = look_up(name, err);
    if (!secret) return -1;
    const json_t *hosts = json_object_get(secret, "hosts");
    if (json_array_size(hosts) == 0) {
        error_format(err, EINVAL, "%s is bound to no host", name);
        return error_remedy(err, "set it again with --host HOST, or hand it over with --lease");
    }
    for (size_t i = 0; i < json_array_size(hosts); i++)
        if (network_plan_allow(&permit->plan, secret_rule(json_string_value(json_array_get(hosts, i))), err) <
            0)
            return -1;
    return add_placeholder(permit, settings, name, err);
}

/* Cuts NAME:TIME down to its name. */
static int add_lease(struct permit *permit, size_t index, struct error *err) {
    char *name = (char *)permit->leased.items[index], *colon = strchr(name, ':');
    if (colon) {
        *colon = '\0';
        if (quantity_ms(colon + 1, &permit->lease_ms[index], err) < 0) return -1;
        if (permit->lease_ms[index] == 0)
            return refuse("its time cannot be zero", "give more, or none for as long as the job", err);
    }
    for (size_t i = 0; i < index; i++)
        if (strcasecmp(permit->leased.items[i], name) == 0)
            return error_set(err, EINVAL, "%s is given twice", name);
    json_auto_t *secret = look_up(name, err);
    return secret ? 0 : -1;
}

static int add_secrets(struct permit *permit, struct settings *settings, struct error *err) {
    const struct words *secrets = &permit->plan.secrets, *leases = &settings->network.leases;
    for (size_t i = 0; i < leases->count; i++)
        if (words_split(&permit->leased, leases->items[i], err) < 0) return -1;
    if (MAX(secrets->count, permit->leased.count) > GRANT_MOST_SECRETS)
        return error_set(err, EINVAL, "--secret and --lease take at most %d names each", GRANT_MOST_SECRETS);
    for (size_t i = 0; i < secrets->count; i++)
        if (add_secret(permit, settings, secrets->items[i], err) < 0) return error_wrap(err, "--secret");
    for (size_t i = 0; i < permit->leased.count; i++)
        if (add_lease(permit, i, err) < 0) return error_wrap(err, "--lease");
    return 0;
}

/* ---- Options that would do nothing ---- */

static bool allows_everything(const struct words *rules) {
    for (size_t i = 0; i < rules->count; i++) {
        const char *rule = rules->items[i];
        if (strcmp(rule, "*") == 0 || strncmp(rule, "*:", 2) == 0 || strstr(rule, "/0")) return true;
    }
    return false;
}

static int check_sense(const struct network_plan *plan, const struct network_choices *choices,
                       struct error *err) {
    if (plan->bridge && (plan->allow.count || plan->deny.count || plan->secrets.count || choices->resolver ||
                         choices->proxy || choices->max_connections || choices->max_bytes))
        return refuse("no rule, limit, resolver, proxy or --secret applies to a card on a bridge",
                      "leave them out, or leave out --network", err);
    if (plan->deny.count && !allows_everything(&plan->allow))
        return refuse("--deny takes addresses out of the whole internet, which is not allowed here",
                      "add --network nat, or leave it out: what is not allowed is refused", err);
    if (choices->authority && !plan->secrets.count)
        return refuse("--ca-file is for the servers that get a --secret",
                      "for the sandbox's own programs, copy the file in with --put", err);
    return choices->authority && network_check_authority(choices->authority, err) < 0
               ? error_wrap(err, "--ca-file")
               : 0;
}

/* Each connection takes two. */
static void allow_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int permit_make(struct permit *permit, struct settings *settings, struct error *err) {
    *permit = (struct permit){.settings = settings};
    struct network_plan *plan = &permit->plan;
    if (network_plan_make(plan, &settings->network, err) < 0 ||
        check_sense(plan, &settings->network, err) < 0 || add_secrets(permit, settings, err) < 0)
        return -1;
    if (plan->allow.count) allow_descriptors();
    settings->sandbox.bridge = plan->bridge;
    kiln_error cause;
    return kiln_network_check(&plan->options, &cause) < 0 ? library_error(err, &cause) : 0;
}

int permit_make_for_server(struct permit *permit, struct settings *settings, struct error *err) {
    *permit = (struct permit){.settings = settings};
    struct network_plan *plan = &permit->plan;
    if (network_plan_make(plan, &settings->network, err) < 0 ||
        check_sense(plan, &settings->network, err) < 0)
        return -1;
    for (size_t i = 0; i < plan->secrets.count; i++)
        if (add_placeholder(permit, settings, plan->secrets.items[i], err) < 0) return -1;
    kiln_error cause;
    return kiln_network_check(
               &(struct kiln_network_options){sizeof plan->options, .rules = plan->options.rules}, &cause) < 0
               ? library_error(err, &cause)
               : 0;
}

void permit_free(struct permit *permit) {
    network_plan_free(&permit->plan);
    words_free_owned(&permit->leased);
    words_free_owned(&permit->variables);
}
