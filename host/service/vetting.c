#include "host/service/vetting.h"

#include "host/disk/members.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "protocol/base/text.h"
#include <string.h>

const json_t *listing_find(const json_t *listing, const char *name) {
    for (size_t i = 0; i < json_array_size(listing); i++)
        if (strcasecmp(secret_reference(json_array_get(listing, i)), name) == 0)
            return json_array_get(listing, i);
    return NULL;
}

const json_t *listing_need(const json_t *listing, const char *name, struct error *err) {
    const json_t *secret = listing_find(listing, name);
    if (secret) return secret;
    error_format(err, EINVAL, "there is no secret of yours called \"%.*s\"", SECRET_NAME_BYTES, name);
    error_format_remedy(err, "store it first, with Secret.create or `kiln secret set --owner OWNER`; one "
                             "with a randomized placeholder goes by that alone");
    return NULL;
}

/* Naming a port lets a secret go there over plain HTTP too, unless that port is for HTTPS. */
static bool takes_plain_http(const char *host) {
    const char *port = strchr(host, ':');
    return secret_rule(host) == host && port && strcmp(port, ":443") != 0 && strcmp(port, ":8443") != 0;
}

/* Both are a name or "*.domain", with an optional "https://" and ":PORT". */
static bool covers(const char *bound, const char *host) {
    if (takes_plain_http(host) && !takes_plain_http(bound)) return false;
    bound = secret_rule(bound);
    host = secret_rule(host);
    size_t bound_len = strcspn(bound, ":"), host_len = strcspn(host, ":");
    if (bound[bound_len] && strcmp(bound + bound_len, host + host_len) != 0) return false;
    if (!text_starts_with(bound, "*."))
        return bound_len == host_len && strncasecmp(bound, host, host_len) == 0;
    size_t domain_len = bound_len - strlen("*");
    return host_len > domain_len && strncasecmp(bound + 1, host + host_len - domain_len, domain_len) == 0;
}

static int vet_host(const json_t *secret, const char *host, struct error *err) {
    const json_t *hosts = json_object_get(secret, "hosts");
    size_t count = json_array_size(hosts);
    for (size_t i = 0; i < count; i++)
        if (covers(json_string_value(json_array_get(hosts, i)), host)) return 0;
    if (count == 0) return 0;
    error_format(err, EPERM, "the operator has bound the secret %s to %s%s, so it cannot be sent to %.300s",
                 text_or_null(secret, "name"), json_string_value(json_array_get(hosts, 0)),
                 count > 1 ? " and other hosts" : "", host);
    return error_remedy(err, "name a host just as it is bound");
}

int vet_header(const json_t *listing, const char *host, const char *value, struct error *err) {
    json_auto_t *names = json_object();
    const char *name;
    json_t *unused;
    if (!names || placeholders_gather(value, names) < 0) return error_no_memory(err);
    json_object_foreach(names, name, unused) {
        const json_t *secret = listing_need(listing, name, err);
        if (!secret || vet_host(secret, host, err) < 0) return -1;
    }
    return 0;
}

static int vet_headers(const json_t *listing, json_t *by_host, struct error *err) {
    const char *host, *name;
    json_t *headers, *value;
    json_object_foreach(by_host, host, headers) {
        json_object_foreach(headers, name, value) {
            if (vet_header(listing, host, json_string_value(value), err) < 0) return -1;
        }
    }
    return 0;
}

/* A placeholder that nothing fills in would reach its server as it is, and be hard to tell from a bad key. */
static int vet_use(const json_t *listing, const char *name, const json_t *in_headers, struct error *err) {
    const json_t *secret = listing_need(listing, name, err);
    if (!secret) return -1;
    if (json_array_size(json_object_get(secret, "hosts")) || json_object_get(in_headers, name)) return 0;
    error_format(err, EINVAL,
                 "the secret %s is bound to no host, so its placeholder would never be filled in",
                 text_or_null(secret, "name"));
    return error_remedy(err, "put it into a header of the network's rules, or have the operator bind it with "
                             "`kiln secret set --host`");
}

int vet_licence(const json_t *listing, const json_t *licence, const json_t *earlier, struct error *err) {
    json_t *by_host = json_object_get(licence, "headers"), *name;
    if (!json_equal(by_host, json_object_get(earlier, "headers")) && vet_headers(listing, by_host, err) < 0)
        return -1;

    json_auto_t *headers_alone = json_pack("{sO*}", "headers", by_host),
                *in_headers = licence_secrets(headers_alone);
    size_t i;
    json_array_foreach(json_object_get(licence, "secrets"), i, name) {
        if (!texts_have(json_object_get(earlier, "secrets"), json_string_value(name)) &&
            vet_use(listing, json_string_value(name), in_headers, err) < 0)
            return -1;
    }
    return 0;
}
