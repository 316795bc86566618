#include "host/api/e2b/network.h"

#include "host/api/fields.h"
#include "host/api/network.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define ALL_TRAFFIC "0.0.0.0/0"
#define INTERNET "allow_internet_access"
#define PORT_MARK "${PORT}"
#define MAX_MASK_BYTES 260
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"

struct egress {
    json_t *allow, *deny, *rules;
    bool has_internet;
};

#define EGRESS_FIELDS(egress) \
    WORDS("allowOut", &(egress).allow), WORDS("denyOut", &(egress).deny), OBJECT("rules", &(egress).rules)

static bool check_supported(struct call *call, json_t *network) {
    static const struct {
        const char *name, *reason;
    } lacking[] = {
        {"egressProxy", "it would get around the operator's rules. The operator can set one for all, with "
                        "`kiln serve --proxy`"},
        {"dnsServers",
         "the host resolves all names. The operator can choose its server, with `kiln serve --resolver`"},
        {"httpsPorts", "ports are reached by plain HTTP inside the sandbox. Serve that, or forward the port "
                       "with `kiln port`"},
    };
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        const json_t *value = json_object_get(network, lacking[i].name);
        if (!json_is_object(value) && !json_array_size(value)) continue;
        call_refuse(call, EINVAL, "\"%s\" is not supported by kiln " KILN_VERSION ": %s", lacking[i].name,
                    lacking[i].reason);
        return false;
    }
    return true;
}

/* ---- Egress ---- */

static bool read_rules(struct call *call, json_t *rules, json_t *by_host) {
    const char *host;
    json_t *list;
    json_object_foreach(rules, host, list) {
        int failed = network_add_headers(by_host, host, NULL);
        if (!require(call, json_is_array(list), "for each host of rules, an array")) return false;
        for (size_t i = 0; i < json_array_size(list); i++) {
            json_t *rule = json_array_get(list, i), *transform = NULL, *headers = NULL;
            if (!require(call, json_is_object(rule), "for each of a host's rules, an object") ||
                !read_object(call, rule, FIELDS(OBJECT("transform", &transform))) ||
                !read_object(call, transform, FIELDS(TEXTS("headers", &headers))))
                return false;
            failed |= network_add_headers(by_host, host, headers);
        }
        if (failed) call_fail(call, &NO_MEMORY);
        if (failed) return false;
    }
    return true;
}

static bool has_everywhere(const json_t *rules) {
    return texts_have(rules, ALL_TRAFFIC) || texts_have(rules, EVERYWHERE);
}

/* With E2B, all is allowed that is not denied, and what is named in allowOut beats denyOut. An allowOut with
 * nothing denied would then mean nothing, so here it means what it seems to: those alone. */
static int add_rules(json_t *licence, struct egress egress) {
    bool names_all = has_everywhere(egress.allow);
    bool is_open = egress.has_internet && !has_everywhere(egress.deny) &&
                   (json_array_size(egress.deny) || !json_array_size(egress.allow));
    json_t *allow = OR_DEFAULT(json_copy(egress.allow), json_array());
    int failed = is_open && !names_all ? json_array_append_new(allow, json_string(EVERYWHERE)) : 0;
    return failed |
           json_object_update_new(
               licence, json_pack("{so so sb sb}", "allow", allow, "deny",
                                  OR_DEFAULT(names_all ? NULL : json_incref(egress.deny), json_array()),
                                  "no_internet", !egress.has_internet, "opens_hosts", false));
}

/* Returns NULL, having answered the call. */
static json_t *licence_of(struct call *call, struct egress egress, bool with_rules) {
    json_auto_t *licence = json_pack("{s{}}", "headers");
    if (licence && (!with_rules || add_rules(licence, egress) == 0))
        return read_rules(call, egress.rules, json_object_get(licence, "headers")) ? TAKE(licence) : NULL;
    call_fail(call, &NO_MEMORY);
    return NULL;
}

void e2b_update_network(struct call *call) {
    struct egress egress = {.has_internet = true};
    if (!check_supported(call, call->body) ||
        !READ_BODY(call, EGRESS_FIELDS(egress), FLAG(INTERNET, &egress.has_internet)))
        return;
    json_t *licence = licence_of(call, egress, true);
    if (licence) network_revise(call, (struct revision){.replaced = licence}, call_confirm);
}

/* ---- A create ---- */

static bool check_ports(struct call *call, const char *mask, bool exposes_loopback) {
    const char *rest = OR_DEFAULT(mask, "");
    while (text_starts_with(rest += strspn(rest, HOST_LETTERS), PORT_MARK)) rest += strlen(PORT_MARK);
    if (mask && (rest[0] || strlen(mask) > MAX_MASK_BYTES))
        call_refuse(call, EINVAL, "maskRequestHost must be a host, such as localhost:" PORT_MARK);
    else if (!exposes_loopback)
        call_refuse(call, EINVAL,
                    "\"exposeLocalhostPorts\" cannot be false in kiln " KILN_VERSION
                    ", which reaches every port on the guest's loopback; set allowPublicTraffic to false to "
                    "guard them");
    return !call->is_answered;
}

/* A placeholder among its variables asks for that secret. */
static int add_secrets(json_t *licence, json_t *env) {
    json_auto_t *names = json_object();
    AUTO_FREE const char **list =
        names && placeholders_gather_all(env, names) == 0 ? texts_borrow(names) : NULL;
    return list ? json_object_set_new(licence, "secrets", value_of_texts(list)) : -1;
}

bool e2b_read_network(struct call *call, json_t *network, struct wishes *wishes) {
    const json_t *internet = json_object_get(call->body, INTERNET);
    struct egress egress = {.has_internet = !json_is_false(internet)};
    bool is_public = true, exposes_loopback = true;
    if (!check_supported(call, network) ||
        !read_object(call, network,
                     FIELDS(EGRESS_FIELDS(egress), FLAG("allowPublicTraffic", &is_public),
                            TEXT("maskRequestHost", &wishes->mask_host),
                            FLAG("exposeLocalhostPorts", &exposes_loopback))) ||
        !check_ports(call, wishes->mask_host, exposes_loopback))
        return false;
    wishes->is_private = !is_public;
    if (wishes->mask_host && !wishes->mask_host[0]) wishes->mask_host = NULL;

    /* The SDKs of the first generation ask for the internet by themselves. */
    bool has_rules = egress.allow || egress.deny || !egress.has_internet ||
                     (json_is_true(internet) && text_starts_with(call->route->path, "/v2/"));
    json_auto_t *licence = licence_of(call, egress, has_rules);
    if (licence && add_secrets(licence, wishes->env) == 0) return (wishes->licence = TAKE(licence));
    call_fail(call, &NO_MEMORY);
    return false;
}

/* ---- Telling of it ---- */

json_t *e2b_network(const struct tenant *tenant) {
    const struct wishes *wishes = &tenant->wishes;
    json_auto_t *licence = licence_describe(wishes->licence, true);
    json_t *allow = json_copy(json_object_get(licence, "allow")),
           *deny = json_copy(json_object_get(licence, "deny"));
    const json_t *last = json_array_get(allow, json_array_size(allow) - 1);
    /* So that sending it back means the same. */
    if (last && strcmp(json_string_value(last), EVERYWHERE) == 0 &&
        (json_array_size(allow) == 1 || json_array_size(deny)))
        json_array_remove(allow, json_array_size(allow) - 1);
    else if (!last && !json_array_size(deny) && !licence_bridge(licence))
        json_array_append_new(deny, json_string(ALL_TRAFFIC));

    json_t *rules = json_object(), *headers;
    const char *host;
    json_object_foreach(json_object_get(licence, "headers"), host, headers)
        json_object_set_new(rules, host, json_pack("[{s{sO}}]", "transform", "headers", headers));
    return json_pack("{so so so sb ss*}", "allowOut", allow, "denyOut", deny, "rules", rules,
                     "allowPublicTraffic", !wishes->is_private, "maskRequestHost", wishes->mask_host);
}
