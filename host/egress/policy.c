#include "host/egress/policy.h"

#include <stdio.h>
#include <string.h>

#define EACH_RULE(rule, list) \
    for (const struct rule *rule = (list).each; rule && rule < (list).each + (list).count; rule++)

bool is_peer_name(const char *name) {
    return name && rule_has_name(&(struct rule){RULE_DOMAIN, .name = PEER_DOMAIN}, name);
}

static bool has_port(const struct rule *rule, uint16_t port) {
    return port >= rule->first_port && port <= rule->last_port;
}

static bool has_address(const struct rule *rule, const struct ip *ip) {
    return rule->kind == RULE_RANGE && ip && ip_range_has(&rule->range, ip);
}

static bool is_denied(const struct rules *rules, const struct aim *aim) {
    EACH_RULE(rule, rules->deny)
    if ((aim->port ? has_port(rule, aim->port) : has_port(rule, 1) && has_port(rule, UINT16_MAX)) &&
        (rule->kind == RULE_ANY || has_address(rule, aim->ip)))
        return true;
    return false;
}

/* An address does not stand in for a name that is off the list, as that is never looked up. */
static enum grant grant_of(const struct rules *rules, const struct aim *aim) {
    bool is_open = false, has_name = false, has_ip = false;
    EACH_RULE(rule, rules->allow) {
        if (aim->port && !has_port(rule, aim->port)) continue;
        is_open |= rule->kind == RULE_ANY && !is_peer_name(aim->name);
        has_name |= aim->name && rule_has_name(rule, aim->name);
        has_ip |= has_address(rule, aim->ip);
    }
    struct aim unresolved = {aim->name, aim->port, NULL, false};
    if (!aim->name && has_ip) return GRANT_FULL;
    if (is_open && !is_denied(rules, has_ip ? &unresolved : aim)) return GRANT_FULL;
    return has_name ? GRANT_FOR_NAME : GRANT_NONE;
}

static bool names_address(const struct rules *rules, const struct aim *aim, unsigned bits, bool needs_port) {
    EACH_RULE(rule, rules->allow)
    if (has_address(rule, aim->ip) && rule->range.bits >= bits && has_port(rule, aim->port) &&
        (!needs_port || rule->first_port == rule->last_port))
        return true;
    return false;
}

/* Returns what kind of address it is, unless it is public or the operator has named it. */
static const char *guarded_kind(const struct policy *policy, const struct aim *aim) {
    unsigned bits;
    if (!aim->ip) return NULL;
    const char *kind = ip_special_kind(aim->ip, &bits);
    bool is_loopback = kind && strcmp(kind, "loopback") == 0;
    bool is_kilns = (aim->is_own || is_loopback) && aim->port == policy->own_port;
    if (aim->is_own && !is_loopback) {
        kind = "the host's own";
        bits = IP_BITS;
    }
    if (!kind || names_address(policy->has_ceiling ? &policy->ceiling : &policy->rules, aim, bits, is_kilns))
        return NULL;
    return is_kilns ? "kiln's own" : kind;
}

static void explain(struct refusal *refusal, const struct aim *aim, bool is_granted, const char *kind) {
    char address[IP_TEXT_BYTES] = "", asked[ENDPOINT_TEXT_BYTES];
    if (aim->ip) ip_format(aim->ip, address);
    endpoint_format(asked, OR_DEFAULT(aim->name, address), aim->port);
    /* A name that is refused once its address is known is refused for that. */
    endpoint_format(refusal->rule, aim->ip ? address : aim->name, aim->port);
    const char *preset = aim->name && !aim->port ? rules_preset_for(aim->name) : NULL;
    if (preset) snprintf(refusal->rule, sizeof refusal->rule, "%s", preset);

    struct error *err = &refusal->error;
    if (aim->name && aim->ip)
        error_format(err, EACCES, "%s leads to %s, which is %s", asked, address, OR_DEFAULT(kind, "denied"));
    else if (is_granted)
        error_format(err, EACCES, "%s is not allowed, as it is %s", asked, kind);
    else
        error_format(err, EACCES, "%s is not allowed", asked);
}

enum grant policy_judge(const struct policy *policy, const struct aim *given, struct refusal *refusal) {
    struct ip ip = given->ip ? ip_unwrapped(given->ip) : (struct ip){0};
    struct aim aim = {given->name, given->port, given->ip ? &ip : NULL, given->is_own};
    /* Another sandbox is no part of what the operator guards. */
    enum grant ceiling =
        policy->has_ceiling && !is_peer_name(aim.name) ? grant_of(&policy->ceiling, &aim) : GRANT_FULL;
    enum grant own = grant_of(&policy->rules, &aim), grant = MIN(own, ceiling);
    const char *kind = guarded_kind(policy, &aim);
    if (grant && !kind) return grant;
    explain(refusal, &aim, grant, kind);
    refusal->needs_operator = policy->has_ceiling && (!ceiling || kind);
    error_format_remedy(&refusal->error, "%s %.200s",
                        refusal->needs_operator ? "the operator must allow" : "add the rule", refusal->rule);
    return GRANT_NONE;
}

void policy_free(struct policy *policy) {
    rules_free(&policy->rules);
    rules_free(&policy->ceiling);
}
