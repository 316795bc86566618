#include "host/cli/operator/server_options.h"

#include "host/cli/library.h"
#include "host/cli/settings.h"
#include "host/store/keyring.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MOST_OUTPUT_BYTES (64 * MIB) /* a search holds a job's output in memory */
#define MOST_URL_BYTES 1000
#define DIGITS "0123456789"
#define DOMAIN_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-."

/* A quantity that may also be 0, or "none". */
static int store_limit(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    uint64_t number = 0;
    if (strcasecmp(value, "none") != 0 && spec->quantity(value, &number, err) < 0) return -1;
    *(uint64_t *)field = number;
    return number ? option_quantity(spec, value, field, err) : 0;
}

/* Whoever writes 30 means days, and would lose the log to the rule that a bare number is seconds. */
static int read_retention(const char *text, uint64_t *value, struct error *err) {
    if (quantity_ms(text, value, err) < 0) return -1;
    if (*value == 0 || text[strspn(text, "0123456789.")]) return 0;
    error_format(err, EINVAL, "'%s' has no unit", text);
    return error_remedy(err, "add one, as in %sd", text);
}

static int read_output_cap(const char *text, uint64_t *value, struct error *err) {
    if (quantity_bytes(text, value, err) < 0) return -1;
    if (*value <= MOST_OUTPUT_BYTES) return 0;
    error_format(err, EINVAL, "'%s' is too large", text);
    return error_remedy(err, "give at most %lluM", MOST_OUTPUT_BYTES / MIB);
}

int quantity_decimal(const char *text, uint64_t *value, struct error *err) {
    size_t whole = strspn(text, DIGITS), has_point = text[whole] == '.';
    size_t decimals = strspn(text + whole + has_point, DIGITS);
    if (whole + decimals == 0 || text[whole + has_point + decimals] || whole > 9 || decimals > 6) {
        error_format(err, EINVAL, "'%.100s' is not an amount", text);
        return error_remedy(
            err, "write it as in 12 or 0.05: below a billion, with at most six decimals and no unit");
    }
    *value = whole ? strtoull(text, NULL, 10) * PRICE_UNITS : 0;
    for (size_t i = 0, worth = PRICE_UNITS / 10; i < decimals; i++, worth /= 10)
        *value += (size_t)(text[whole + 1 + i] - '0') * worth;
    return 0;
}

/* One of the words that bars part in the option's `value_name`. */
static int store_choice(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    for (const char *word = spec->value_name; *word; word += *word == '|') {
        size_t len = strcspn(word, "|");
        if (len == strlen(value) && strncasecmp(word, value, len) == 0)
            return option_text(spec, value, field, err);
        word += len;
    }
    error_format(err, EINVAL, "'%.100s' is not one of the choices", value);
    return error_remedy(err, "give one of %s", spec->value_name);
}

static int store_owner(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    return keyring_check_name(value, err) < 0 ? -1 : option_text(spec, value, field, err);
}

static int store_url(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    bool has_scheme = text_starts_with(value, "http://") || text_starts_with(value, "https://");
    if (has_scheme && strlen(value) <= MOST_URL_BYTES) return option_text(spec, value, field, err);
    error_format(err, EINVAL, "'%.100s' is not a URL", value);
    return error_remedy(err, "start it with https:// or http://");
}

static int store_domain(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    size_t len = strspn(value, DOMAIN_LETTERS);
    if (len && len <= MOST_DOMAIN_BYTES && !value[len] && value[0] != '.' && value[len - 1] != '.' &&
        !strstr(value, ".."))
        return option_text(spec, value, field, err);
    error_format(err, EINVAL, "'%.100s' is not a domain", value);
    return error_remedy(err, "write it as in sandboxes.example.com, with no scheme, port or star");
}

static int store_mode(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    if (strcasecmp(value, "none") == 0 || strcasecmp(value, "nat") == 0)
        return option_text(spec, value, field, err);
    error_format(err, EINVAL, "'%.100s' is neither none nor nat", value);
    return error_remedy(err,
                        "--allow takes single hosts, and --bridges the bridges that sandboxes may ask for");
}

static int store_rules(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    AUTO(words_free_owned) struct words words = {0};
    if (words_split(&words, value, err) < 0) return -1;
    bool allows = strcmp(spec->name, "allow") == 0;
    kiln_error cause;
    if (kiln_rules_check(&(struct kiln_rules){allows ? words.items : NULL, allows ? NULL : words.items},
                         &cause) < 0)
        return library_error(err, &cause);
    return option_list(spec, value, field, err);
}

bool server_option_is_list(const struct option_spec *spec) {
    return spec->store == store_rules;
}

#define LIMIT(field, parser, floor) INTO(field, store_limit), .quantity = (parser), .least = (floor)
#define HTTP(member) operating.api.http.member
#define TERMS(member) operating.api.terms.member
#define TEMPLATE(member) operating.template.member

static const struct option_spec listening_specs[] = {
    {"listen", "ADDR:PORT", BY_DEFAULT("where to listen", "127.0.0.1:5456"), TEXT(HTTP(address))},
    {"tls-certificate", "FILE", "serve HTTPS with this PEM certificate or chain", PATH(HTTP(certificate))},
    {"tls-key", "FILE", "and this private key", PATH(HTTP(key))},
    {"url", "URL", "what clients are told to use (default: from --listen)", INTO(operating.url, store_url)},
    {"domain", "NAME", BY_DEFAULT("sandboxes' ports are at PORT-ID.NAME", "localhost"),
     INTO(operating.api.domain, store_domain)},
    {0},
};

static const struct option_spec sandbox_specs[] = {
    {"templates", "LIST", BY_DEFAULT("images to build and keep ready", USUAL_TEMPLATES),
     TEXT(operating.templates)},
    {"backend", "NAME", BY_DEFAULT(BACKEND_HELP, "auto"), TEXT(TERMS(backend))},
    {"devices", "LIST", "PCI devices that sandboxes may ask for (default: $KILN_DEVICES)",
     TEXT(operating.devices)},
    {"max-lifetime", "TIME", BY_DEFAULT("the longest lifetime, or none", "24h"),
     LIMIT(TERMS(max_lifetime_ms), quantity_ms, 1)},
    {"grace", "TIME", BY_DEFAULT("how long to wait for a guest after a timeout", "60s"),
     NUMBER(TERMS(grace_ms), quantity_ms, 1)},
    {0},
};

static const struct option_spec network_specs[] = {
    {"allow", "RULE", "sandboxes may reach HOST[:PORT], *.DOMAIN, a CIDR range, pypi, npm...; repeatable",
     INTO(network.allow, store_rules)},
    {"network", "MODE", "nat adds the public internet; none allows nothing (the default)",
     INTO(network.mode, store_mode)},
    {"deny", "RANGE", "take an address or a range out of nat; repeatable", INTO(network.deny, store_rules)},
    {"resolver", "ADDR[:PORT]", "the DNS server to ask (default: the host's)", TEXT(network.resolver)},
    {"proxy", "URL", "dial through this http:// or socks5:// proxy", TEXT(network.proxy)},
    {"max-outbound", "N", BY_DEFAULT("most connections that one sandbox has open", "256"),
     NUMBER(network.max_connections, quantity_count, 1)},
    {"max-traffic", "SIZE", BY_DEFAULT("most bytes of one sandbox, both ways together", "none"),
     LIMIT(network.max_bytes, quantity_bytes, 1)},
    {"ca-file", "FILE", "also trust these authorities in servers that get secrets", PATH(network.authority)},
    {"bridges", "LIST", "bridges on which sandboxes may ask for a card, with no rules",
     TEXT(operating.bridges)},
    {0},
};

static const struct option_spec template_specs[] = {
    {"cpus", "N", "virtual CPUs (default: the image's)", NUMBER(TEMPLATE(cpus), quantity_count, 1)},
    {"memory", "SIZE", "memory (default: the image's)", NUMBER(TEMPLATE(memory_bytes), quantity_bytes, MIB)},
    {"disk", "SIZE", "writable disk (default: the image's)",
     NUMBER(TEMPLATE(disk_bytes), quantity_bytes, MIB)},
    {"pool-min", "N", BY_DEFAULT("VMs that are kept ready", "2"),
     LIMIT(TEMPLATE(pool_min), quantity_count, 1)},
    {"pool-max", "N", BY_DEFAULT("and how many under load; 0 for no pool", "8"),
     LIMIT(TEMPLATE(pool_max), quantity_count, 1)},
    {"soft-timeout", "TIME", BY_DEFAULT("warn of a command that runs this long", "none"),
     LIMIT(TEMPLATE(soft_timeout_ms), quantity_ms, 1)},
    {0},
};

static const struct option_spec build_specs[] = {
    {"max-builds", "N", BY_DEFAULT("most that run at once; 0 for no builds", "4"),
     LIMIT(TERMS(builds.max_running), quantity_count, 1)},
    {"build-timeout", "TIME", BY_DEFAULT("the longest that one may take", "1h"),
     NUMBER(TERMS(builds.timeout_ms), quantity_ms, 1)},
    {"build-log", "SIZE", BY_DEFAULT("output kept of each", "4M"),
     NUMBER(TERMS(builds.max_log_bytes), read_output_cap, KIB)},
    {"max-upload", "SIZE", BY_DEFAULT("the largest archive of one COPY", "4G"),
     NUMBER(TERMS(builds.max_upload_bytes), quantity_bytes, KIB)},
    {"build-retention", "TIME", BY_DEFAULT("remove uploads and layers unused this long", "7d"),
     NUMBER(TERMS(builds.retention_ms), read_retention, 1000)},
    {"plain-registries", "LIST", "registries, as HOST[:PORT], that may be asked without TLS",
     TEXT(TERMS(builds.plain_registries))},
    {0},
};

static const struct option_spec capacity_specs[] = {
    {"max-sandboxes", "N", "most that run at once (default: as many as fit)",
     LIMIT(TERMS(max_sandboxes), quantity_count, 1)},
    {"memory-reserve", "SIZE", "memory left to the host (default: a tenth, at least 512M)",
     NUMBER(TERMS(memory_reserve_bytes), quantity_bytes, MIB)},
    {"cpu-overcommit", "N", BY_DEFAULT("virtual CPUs for each of the host's", "16"),
     NUMBER(TERMS(cpu_overcommit), quantity_count, 1)},
    {"disk-reserve", "SIZE", BY_DEFAULT("disk left to the host", "1G"),
     LIMIT(TERMS(disk_reserve_bytes), quantity_bytes, MIB)},
    {"disk-overcommit", "N", BY_DEFAULT("how many times the free disk may be promised", "8"),
     NUMBER(TERMS(disk_overcommit), quantity_count, 1)},
    {"queue-length", "N", BY_DEFAULT("callers that may wait for room", "256"),
     LIMIT(TERMS(queue_length), quantity_count, 1)},
    {"queue-wait", "TIME", BY_DEFAULT("and for how long", "30s"),
     NUMBER(TERMS(queue_wait_ms), quantity_ms, 0)},
    {0},
};

static const struct option_spec request_specs[] = {
    {"max-connections", "N", BY_DEFAULT("most open connections", "4096"),
     NUMBER(HTTP(max_connections), quantity_count, 1)},
    {"max-header", "SIZE", BY_DEFAULT("the largest head of a request", "64K"),
     NUMBER(HTTP(max_head_bytes), quantity_bytes, KIB)},
    {"max-body", "SIZE", BY_DEFAULT("the largest body that is not a file", "8M"),
     NUMBER(operating.api.max_body_bytes, quantity_bytes, KIB)},
    {"idle-timeout", "TIME", BY_DEFAULT("how long to wait for a client", "120s"),
     NUMBER(HTTP(idle_ms), quantity_ms, 1)},
    {0},
};

static const struct option_spec audit_specs[] = {
    {"audit-retention", "TIME", BY_DEFAULT("remove events after this long, or none", "30d"),
     LIMIT(TERMS(audit.retention_ms), read_retention, 1)},
    {"audit-size", "SIZE", BY_DEFAULT("prune the log past this size, or none", "2G"),
     LIMIT(TERMS(audit.max_bytes), quantity_bytes, MIB)},
    {"audit-output", "SIZE", BY_DEFAULT("output kept of each command", "1M"),
     LIMIT(TERMS(audit.output_bytes), read_output_cap, 1)},
    {"trace", NULL, "log all served sandboxes' processes and changed files", FLAG(TERMS(traces))},
    {0},
};

static const struct option_spec budget_specs[] = {
    {"price-cpu", "AMOUNT", BY_DEFAULT("of an hour of CPU time", "0"),
     NUMBER(TERMS(prices.cpu_hour), quantity_decimal, 0)},
    {"price-memory", "AMOUNT", BY_DEFAULT("of a GiB of memory for an hour", "0"),
     NUMBER(TERMS(prices.memory_gib_hour), quantity_decimal, 0)},
    {"price-egress", "AMOUNT", BY_DEFAULT("of a GiB that is sent out", "0"),
     NUMBER(TERMS(prices.egress_gib), quantity_decimal, 0)},
    {"overseer", "OWNER", BY_DEFAULT("whose keys see what all keys use", DEFAULT_OWNER),
     INTO(TERMS(watching.overseer), store_owner)},
    {0},
};

static const struct option_spec monitoring_specs[] = {
    {"webhook", "URL", "POST events and alerts there", INTO(TERMS(watching.webhook), store_url)},
    {"webhook-secret", "FILE", "sign them with this (default: webhook-secret in KILN_HOME)",
     PATH(TERMS(watching.secret_file))},
    {"log-format", "text|json", BY_DEFAULT("of what goes to stderr", "text"),
     INTO(operating.log_format, store_choice)},
    {"on-stop", "leave|pause|finish", BY_DEFAULT("what becomes of running sandboxes", "leave"),
     INTO(operating.on_stop, store_choice)},
    {"drain-timeout", "TIME", BY_DEFAULT("how long to wait for that, or none", "60s"),
     LIMIT(operating.drain_ms, quantity_ms, 1)},
    {0},
};

const struct option_group server_budgets = {"Prices and usage", budget_specs};
const struct option_group server_monitoring = {"Monitoring and stopping", monitoring_specs};
const struct option_group server_listening = {"Listening", listening_specs};
const struct option_group server_sandboxes = {"Sandboxes", sandbox_specs};
const struct option_group server_network = {"The most that any sandbox may reach", network_specs};
const struct option_group server_templates = {"Templates", template_specs};
const struct option_group server_builds = {"Builds of owners' templates", build_specs};
const struct option_group server_capacity = {"Capacity", capacity_specs};
const struct option_group server_requests = {"Requests", request_specs};
const struct option_group server_audit = {"The audit log", audit_specs};
