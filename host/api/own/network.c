#include "host/api/own/network.h"

#include "host/api/fields.h"
#include "host/api/network.h"
#include "host/service/gate.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

struct lists {
    json_t *allow, *deny, *secrets;
};

#define LIST_FIELDS(lists) \
    WORDS("allow", &(lists).allow), WORDS("deny", &(lists).deny), WORDS("secrets", &(lists).secrets)

static json_t *pack(struct lists lists) {
    return json_pack("{sO* sO* sO*}", "allow", lists.allow, "deny", lists.deny, "secrets", lists.secrets);
}

static json_t *ways_of_secrets(void) {
    return json_pack("{sb sb}", "opens_hosts", true, "names_secrets", true);
}

static bool read_headers(struct call *call, json_t *given, json_t *by_host) {
    const char *host;
    json_t *headers;
    json_object_foreach(given, host, headers) {
        json_auto_t *alone = json_pack("{sO}", "headers", headers);
        json_t *texts = NULL;
        if (!read_object(call, alone, FIELDS(TEXTS("headers", &texts)))) return false;
        if (alone && network_add_headers(by_host, host, texts) == 0) continue;
        call_fail(call, &NO_MEMORY);
        return false;
    }
    return true;
}

/* Has the lists that were given, and no others. Returns NULL, having answered the call. */
static json_t *read_licence(struct call *call, json_t *network) {
    struct lists lists = {0};
    json_t *headers = NULL;
    if (!read_object(call, network, FIELDS(LIST_FIELDS(lists), OBJECT("headers", &headers)))) return NULL;
    json_auto_t *licence = pack(lists);
    if (json_object_update_new(licence, json_pack("{s{}}", "headers")) == 0 &&
        json_object_update_new(licence, ways_of_secrets()) == 0)
        return read_headers(call, headers, json_object_get(licence, "headers")) ? TAKE(licence) : NULL;
    call_fail(call, &NO_MEMORY);
    return NULL;
}

bool own_read_network(struct call *call, json_t *network, const char *bridge, struct wishes *wishes) {
    if (!bridge)
        wishes->licence = read_licence(call, network);
    else if (json_object_size(network))
        call_refuse(call, EINVAL,
                    "no rule or secret applies to a card on a bridge; leave out the network or the bridge");
    else if (!(wishes->licence = json_pack("{ss}", "bridge", bridge)))
        call_fail(call, &NO_MEMORY);
    return wishes->licence;
}

static json_t *list_of(const char *const *texts) {
    return texts ? value_of_texts(texts) : json_array();
}

void own_get_network(struct call *call) {
    const struct tenant *tenant = call->tenant;
    const struct kiln_rules *ceiling = &call->service->terms->ceiling;
    json_t *network = licence_describe(tenant->wishes.licence, true), *failures = json_array(), *entry;
    json_auto_t *entries = refusals_since(&tenant->refusals, 0);
    size_t i;
    json_array_foreach(entries, i, entry) {
        char message[REFUSAL_BYTES];
        gate_word_refusal(tenant, entry, message);
        json_array_append_new(failures,
                              json_pack("{sO sO so}", "host", json_object_get(entry, "host"), "count",
                                        json_object_get(entry, "count"), "message", value_of_text(message)));
    }
    json_object_update_new(network, json_pack("{s{so so} so}", "ceiling", "allow", list_of(ceiling->allow),
                                              "deny", list_of(ceiling->deny), "failures", failures));
    call_reply(call, 200, network);
}

void own_set_network(struct call *call) {
    json_auto_t *licence = read_licence(call, call->body);
    if (!licence) return;
    if (json_object_update_missing_new(
            licence, json_pack("{s[] s[] s[] sb}", "allow", "deny", "secrets", "no_internet", false)) < 0)
        call_fail(call, &NO_MEMORY);
    else
        network_revise(call, (struct revision){.replaced = TAKE(licence)}, own_get_network);
}

void own_amend_network(struct call *call) {
    struct lists lists = {0};
    json_t *removed = NULL;
    if (!READ_BODY(call, LIST_FIELDS(lists), WORDS("remove", &removed))) return;
    json_auto_t *added = pack(lists),
                *replaced = json_array_size(lists.secrets) ? ways_of_secrets() : json_object();
    if (added && replaced)
        network_revise(call, (struct revision){TAKE(replaced), json_incref(removed), TAKE(added)},
                       own_get_network);
    else
        call_fail(call, &NO_MEMORY);
}
