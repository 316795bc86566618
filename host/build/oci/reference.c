#include "host/build/oci/reference.h"

#include "host/egress/endpoint.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <regex.h>

#define NAME "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
#define MAX_REFERENCE_BYTES 600

static bool matches(const char *pattern, const char *text) {
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0) return false;
    bool is_match = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return is_match;
}

static char *cut_at(char *mark) {
    if (mark) *mark++ = '\0';
    return mark;
}

/* The first part is a host only if it could be nothing else. */
static bool split(struct reference *reference, char *text) {
    const char *digest = cut_at(strchr(text, '@')), *tag = cut_at(strchr(strrchr(text, '/') ?: text, ':'));
    size_t first_len = strcspn(text, "/");
    bool has_host =
        text[first_len] && (strcspn(text, ".:") < first_len || text_starts_with(text, "localhost/"));
    const char *path = has_host ? cut_at(text + first_len) : text;
    const char *registry = has_host && strcmp(text, "index." DEFAULT_REGISTRY) != 0 ? text : DEFAULT_REGISTRY;
    bool is_official = strcmp(registry, DEFAULT_REGISTRY) == 0 && !strchr(path, '/');
    reference->has_digest = digest;
    return matches("^[][A-Za-z0-9.:-]+$", registry) && matches("^" NAME "(/" NAME ")*$", path) &&
           (!tag || matches("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$", tag)) &&
           (!digest || matches("^sha256:[0-9a-f]{64}$", digest)) &&
           text_format(reference->registry, sizeof reference->registry, "%s", registry) == 0 &&
           text_format(reference->repository, sizeof reference->repository, "%s%s", is_official ? "library/" : "", path) == 0 &&
           text_format(reference->version, sizeof reference->version, "%s", digest ?: tag ?: "latest") == 0;
}

int reference_parse(struct reference *reference, const char *text, struct error *err) {
    char copy[MAX_REFERENCE_BYTES];
    if (text_format(copy, sizeof copy, "%s", text) == 0 && split(reference, copy)) return 0;
    error_format(err, EINVAL, "\"%.200s\" names no image", text);
    return error_remedy(err, "write [HOST/]NAME[:TAG][@sha256:DIGEST], with the name in lower case");
}

bool reference_is_on_loopback(const struct reference *reference) {
    struct endpoint endpoint;
    struct ip ip;
    if (!endpoint_split(&endpoint, reference->registry)) return false;
    const char *kind = ip_parse(&ip, endpoint.host) ? ip_special_kind(&ip, &(unsigned){0}) : NULL;
    return strcmp(endpoint.host, "localhost") == 0 || (kind && strcmp(kind, "loopback") == 0);
}
