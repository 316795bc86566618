#include "host/cli/remote/network_body.h"

#include "host/store/secret_fields.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

void network_body_lists(struct body *body, const struct network_plan *plan) {
    if (plan->allow.count) body_texts(body, "allow", plan->allow.items);
    if (plan->deny.count) body_texts(body, "deny", plan->deny.items);
    if (plan->secrets.count) body_texts(body, "secrets", plan->secrets.items);
}

int network_body_describe(struct body *body, const struct settings *settings, struct error *err) {
    AUTO(network_plan_free) struct network_plan plan;
    AUTO(body_free) struct body network = {0};
    if (network_plan_make(&plan, &settings->network, err) < 0) return -1;
    /* Else the server would give it all that it may. */
    if ((settings->network.mode && !plan.bridge) || (plan.secrets.count && !plan.deny.count))
        body_value(&network, "allow", json_array());
    network_body_lists(&network, &plan);
    if (network.failure.code) return ERROR_RESULT(*err = network.failure);
    if (network.object) body_value(body, "network", TAKE(network.object));
    body_text(body, "bridge", plan.bridge);
    return 0;
}

static int add_lease(json_t *leases, char *name, struct error *err) {
    char *time = strchr(name, ':');
    uint64_t lease_ms = 0;
    if (time) *time++ = '\0';
    if (secret_check_name(name, err) < 0 || (time && quantity_ms(time, &lease_ms, err) < 0)) return -1;
    if (!time || lease_ms)
        return json_object_set_new(leases, name, value_of_count(lease_ms)) < 0 ? error_no_memory(err) : 0;
    error_format(err, EINVAL, "its time cannot be zero");
    return error_remedy(err, "give more, or none for as long as the job");
}

int network_body_leases(struct body *body, const struct settings *settings, struct error *err) {
    AUTO(words_free_owned) struct words words = {0};
    json_auto_t *leases = json_object();
    for (size_t i = 0; i < settings->network.leases.count; i++)
        if (words_split(&words, settings->network.leases.items[i], err) < 0) return -1;
    for (size_t i = 0; i < words.count; i++)
        if (add_lease(leases, (char *)words.items[i], err) < 0) return error_wrap(err, "--lease");
    if (words.count) body_value(body, "leases", TAKE(leases));
    return 0;
}
