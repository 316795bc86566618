#include "host/egress/rules.h"

#include "host/egress/endpoint.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_PRESET_RULES 8

static const struct preset {
    const char *name;
    const char *rules[MAX_PRESET_RULES];
} presets[] = {
    {"pypi", {"pypi.org:443", "files.pythonhosted.org:443"}},
    {"npm", {"registry.npmjs.org:443", "registry.yarnpkg.com:443"}},
    {"debian",
     {"deb.debian.org:80", "deb.debian.org:443", "security.debian.org:80", "security.debian.org:443"}},
    {"github",
     {"github.com:443", "github.com:22", "api.github.com:443", "codeload.github.com:443",
      "raw.githubusercontent.com:443", "objects.githubusercontent.com:443",
      "release-assets.githubusercontent.com:443"}},
};

static int parse_ports(struct rule *rule, const char *text, struct error *err) {
    unsigned first = 1, last = UINT16_MAX;
    bool is_valid = !text || endpoint_take_number(&text, UINT16_MAX, &first);
    if (text) last = first;
    if (is_valid && text && *text == '-') {
        text++;
        is_valid = endpoint_take_number(&text, UINT16_MAX, &last);
    }
    rule->first_port = (uint16_t)first;
    rule->last_port = (uint16_t)last;
    if (is_valid && (!text || !*text) && first >= 1 && first <= last) return 0;
    error_format(err, EINVAL, "its port is not a number from 1 to 65535");
    return error_remedy(err, "write one such as :443, or a range such as :8000-8100");
}

/* Returns 1, or 0 if it is no address. */
static int parse_range(struct rule *rule, char *host, struct error *err) {
    char *slash = strchr(host, '/');
    if (slash) *slash = '\0';
    bool is_address = ip_parse(&rule->range.ip, host);
    unsigned most = strchr(host, ':') ? IP_BITS : IP4_BITS, bits = most;
    if (slash) *slash = '/';
    if (!is_address) return 0;
    const char *rest = slash ? slash + 1 : "";
    if (slash && (!endpoint_take_number(&rest, most, &bits) || *rest))
        return error_set(err, EINVAL, "its prefix length is not a number from 0 to %u", most);
    rule->kind = bits ? RULE_RANGE : RULE_ANY;
    rule->range.bits = IP_BITS - most + bits;
    return 1;
}

static int parse_name(struct rule *rule, const char *host, struct error *err) {
    rule->kind = text_starts_with(host, "*.") ? RULE_DOMAIN : RULE_NAME;
    if (is_host_name(rule->kind == RULE_DOMAIN ? host + 2 : host))
        return (rule->name = strdup(rule->kind == RULE_DOMAIN ? host + 1 : host)) ? 0 : error_no_memory(err);
    error_format(err, EINVAL, "it is not a host's name, an address or a range");
    return error_remedy(err, "write one such as example.com, *.example.com or 192.0.2.0/24, with no path; an "
                             "international name takes its xn-- form");
}

static int parse_rule(struct rule *rule, const char *text, struct error *err) {
    struct endpoint endpoint = {0};
    if (strstr(text, "://")) {
        error_format(err, EINVAL, "it is a URL");
        return error_remedy(err, "give only the host, and perhaps :PORT");
    }
    if (!endpoint_split(&endpoint, text)) return parse_name(rule, "", err);
    if (parse_ports(rule, endpoint.port, err) < 0) return -1;
    if (strcmp(endpoint.host, "*") == 0) return 0;
    int is_range = parse_range(rule, endpoint.host, err);
    return is_range ? MIN(is_range, 0) : parse_name(rule, endpoint.host, err);
}

static const struct preset *find_preset(const char *text) {
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (strcasecmp(presets[i].name, text) == 0) return &presets[i];
    return NULL;
}

static int parse_list(struct rule_list *list, const char *const *texts, struct error *err) {
    size_t count = texts ? text_count(texts) : 0, room = 1;
    if (count > MAX_RULES) {
        error_format(err, E2BIG, "there are %zu network rules, and at most %d may be given", count,
                     MAX_RULES);
        return error_remedy(err, "join some into a *.domain or a range");
    }
    for (size_t i = 0; i < count; i++) room += find_preset(texts[i]) ? MAX_PRESET_RULES : 1;
    if (!(list->each = calloc(room, sizeof *list->each))) return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        const struct preset *preset = find_preset(texts[i]);
        const char *const alone[] = {texts[i], NULL};
        for (const char *const *text = preset ? preset->rules : alone; *text; text++)
            if (parse_rule(&list->each[list->count++], *text, err) < 0)
                return error_wrap(err, "the network rule \"%.300s\"", *text);
    }
    return 0;
}

int rules_parse(struct rules *rules, const char *const *allow, const char *const *deny, struct error *err) {
    *rules = (struct rules){0};
    if (parse_list(&rules->allow, allow, err) < 0 || parse_list(&rules->deny, deny, err) < 0) return -1;
    for (const struct rule *rule = rules->deny.each; rule < rules->deny.each + rules->deny.count; rule++) {
        if (!rule->name) continue;
        error_format(err, EINVAL, "the name %s%s cannot be denied, as its addresses would still be open",
                     rule->kind == RULE_DOMAIN ? "*" : "", rule->name);
        return error_remedy(err, "deny addresses, or allow only the names that you want");
    }
    return 0;
}

static void free_list(struct rule_list *list) {
    for (size_t i = 0; i < list->count; i++) free(list->each[i].name);
    free(list->each);
    *list = (struct rule_list){0};
}

void rules_free(struct rules *rules) {
    free_list(&rules->allow);
    free_list(&rules->deny);
}

bool rule_has_name(const struct rule *rule, const char *name) {
    if (rule->kind != RULE_DOMAIN) return rule->kind == RULE_NAME && strcmp(rule->name, name) == 0;
    size_t len = strlen(name), domain_len = strlen(rule->name);
    return len > domain_len && strcmp(name + len - domain_len, rule->name) == 0;
}

const char *rules_preset_for(const char *name) {
    size_t len = strlen(name);
    for (const struct preset *preset = presets; preset < presets + COUNT_OF(presets); preset++)
        for (const char *const *rule = preset->rules; *rule; rule++)
            if (strncmp(*rule, name, len) == 0 && (*rule)[len] == ':') return preset->name;
    return NULL;
}
