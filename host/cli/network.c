#include "host/cli/network.h"

#include "host/cli/library.h"
#include "host/cli/settings.h"
#include "host/store/secret_fields.h"
#include "protocol/base/cleanup.h"
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>

#define BRIDGE "bridge:"
#define MAX_AUTHORITY_BYTES MIB /* libkiln's limit */

static const struct option_spec network_specs[] = {
    {"allow", "RULE", "let it reach a host, a range, or a preset such as pypi; repeatable",
     INTO(network.allow, option_list)},
    {"network", "MODE", "none (the default), nat for the public internet, or bridge:NAME",
     TEXT(network.mode)},
    {"deny", "RANGE", "take an address or a range out of nat", INTO(network.deny, option_list)},
    {0},
};

static const struct option_spec dialling_specs[] = {
    {"resolver", "ADDR[:PORT]", "the DNS server to ask (default: the host's)", TEXT(network.resolver)},
    {"proxy", "URL", "dial through this http:// or socks5:// proxy", TEXT(network.proxy)},
    {"max-connections", "N", "most that are open at once (default: 256)",
     NUMBER(network.max_connections, quantity_count, 1)},
    {"max-traffic", "SIZE", "most bytes, both ways together", NUMBER(network.max_bytes, quantity_bytes, 1)},
    {"ca-file", "FILE", "also trust these authorities in servers that get secrets", PATH(network.authority)},
    {0},
};

static const struct option_spec secret_specs[] = {
    {"secret", "NAME", "allow this secret's hosts, and add it to requests to them",
     INTO(network.secrets, option_list)},
    {0},
};

static const struct option_spec lease_specs[] = {
    {"lease", "NAME[:TIME]", "lend it this secret, in the file $NAME_FILE",
     INTO(network.leases, option_list)},
    {0},
};

const struct option_group settings_network = {"The network", network_specs};
const struct option_group settings_dialling = {NULL, dialling_specs};
const struct option_group settings_secrets = {NULL, secret_specs};
const struct option_group settings_leases = {NULL, lease_specs};

void network_choices_free(struct network_choices *choices) {
    words_free(&choices->allow);
    words_free(&choices->deny);
    words_free(&choices->secrets);
    words_free(&choices->leases);
}

static int split_all(struct words *split, const struct words *lists, struct error *err) {
    for (size_t i = 0; i < lists->count; i++)
        if (words_split(split, lists->items[i], err) < 0) return -1;
    return 0;
}

int network_plan_allow(struct network_plan *plan, const char *rule, struct error *err) {
    if (words_split(&plan->allow, rule, err) < 0) return -1;
    plan->options.rules.allow = plan->allow.items;
    return 0;
}

static int take_mode(struct network_plan *plan, const char *mode, struct error *err) {
    if (strcasecmp(mode, "nat") == 0) return network_plan_allow(plan, "*", err);
    if (strncasecmp(mode, BRIDGE, strlen(BRIDGE)) == 0 && mode[strlen(BRIDGE)]) {
        plan->bridge = mode + strlen(BRIDGE);
        return 0;
    }
    if (strcasecmp(mode, "none") != 0) {
        error_format(err, EINVAL, "--network: '%.100s' is not a mode", mode);
        return error_remedy(err, "give none, nat or " BRIDGE "NAME; --allow takes single hosts");
    }
    if (!plan->allow.count && !plan->secrets.count) return 0;
    error_format(err, EINVAL, "--network none forbids what --%s allows",
                 plan->allow.count ? "allow" : "secret");
    return error_remedy(err, "leave one of them out");
}

int network_plan_make(struct network_plan *plan, const struct network_choices *choices, struct error *err) {
    *plan = (struct network_plan){.options = {.size = sizeof plan->options,
                                              .resolver = choices->resolver,
                                              .proxy = choices->proxy,
                                              .max_connections = choices->max_connections,
                                              .max_bytes = choices->max_bytes}};
    if (split_all(&plan->allow, &choices->allow, err) < 0 ||
        split_all(&plan->deny, &choices->deny, err) < 0 ||
        split_all(&plan->secrets, &choices->secrets, err) < 0)
        return -1;
    plan->options.rules = (struct kiln_rules){plan->allow.items, plan->deny.items};
    for (size_t i = 0; i < plan->secrets.count; i++)
        if (secret_check_name(plan->secrets.items[i], err) < 0) return error_wrap(err, "--secret");
    return choices->mode ? take_mode(plan, choices->mode, err) : 0;
}

void network_plan_free(struct network_plan *plan) {
    words_free_owned(&plan->allow);
    words_free_owned(&plan->deny);
    words_free_owned(&plan->secrets);
}

int network_check_authority(const char *path, struct error *err) {
    struct stat status;
    if (stat(path, &status) == 0 &&
        (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MAX_AUTHORITY_BYTES))
        return error_set(err, EINVAL, "%s must be a regular file of at most %llu MiB", path,
                         MAX_AUTHORITY_BYTES / MIB);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "read %s", path);
    int count = 0;
    for (X509 *next; (next = PEM_read_X509_AUX(file, NULL, NULL, "")); count++) X509_free(next);
    bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    if (is_at_end && count > 0) return 0;
    if (is_at_end) {
        error_format(err, EINVAL, "%s holds no certificate", path);
        return error_remedy(err, "give PEM text in UTF-8, with the line -----BEGIN CERTIFICATE-----; "
                                 "`openssl x509 -inform der` converts a binary one");
    }
    error_format(err, EINVAL, "certificate %d in %s is damaged", count + 1, path);
    return error_remedy(err, "copy it again in full, with its BEGIN and END on lines of their own");
}
