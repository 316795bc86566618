#include "host/notary/binding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LABEL_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
#define MAX_LABEL_BYTES 63
#define HTTP_PORT 80
#define OTHER_HTTPS_PORT 8443

static bool skip_prefix(char **text, const char *prefix) {
    bool has_it = strncasecmp(*text, prefix, strlen(prefix)) == 0;
    if (has_it) *text += strlen(prefix);
    return has_it;
}

static void cut_suffix(char *text, char suffix) {
    size_t len = strlen(text);
    if (len && text[len - 1] == suffix) text[len - 1] = '\0';
}

/* A last label of digits alone makes it an address. */
static bool is_name(const char *text) {
    for (size_t len;; text += len + 1) {
        len = strspn(text, LABEL_CHARACTERS);
        if (len == 0 || len > MAX_LABEL_BYTES) return false;
        if (text[len] != '.') return !text[len] && strspn(text, DIGITS) < len;
    }
}

static bool take_port(char *text, uint16_t *port) {
    char *colon = strchr(text, ':');
    if (!colon) return true;
    *colon++ = '\0';
    unsigned long number = strtoul(colon, NULL, 10);
    *port = (uint16_t)number;
    return !colon[strspn(colon, DIGITS)] && number >= 1 && number <= UINT16_MAX;
}

static bool parse(struct binding *binding, char *text) {
    bool says_https = skip_prefix(&text, "https://"),
         says_http = !says_https && skip_prefix(&text, "http://");
    *binding = (struct binding){.port = says_http ? HTTP_PORT : 0};
    cut_suffix(text, '/');
    if (!take_port(text, &binding->port)) return false;
    cut_suffix(text, '.');
    bool is_wildcard = skip_prefix(&text, "*.");
    if (strlen(text) + is_wildcard > HOST_NAME_BYTES || !is_name(text)) return false;
    stpcpy(stpcpy(binding->name, is_wildcard ? "." : ""), text);

    /* The guest chooses what to speak, and must not be able to have a secret sent in the clear. */
    bool may_be_http = binding->port && binding->port != OTHER_HTTPS_PORT && !says_https;
    binding->allows_plain = (says_http || may_be_http) && binding->port != HTTPS_PORT;
    return true;
}

int binding_parse(struct binding *binding, const char *text, size_t len, struct error *err) {
    char copy[sizeof "https://*..:65535/" + HOST_NAME_BYTES];
    if (len < sizeof copy) {
        *(char *)mempcpy(copy, text, len) = '\0';
        if (parse(binding, copy)) return 0;
    }
    error_format(err, EINVAL, "\"%.*s\" is not a host's name", (int)MIN(len, 100), text);
    return error_remedy(err, "give a name such as api.example.com or *.example.com, with or without a :PORT");
}

bool binding_names(const struct binding *binding, const char *name, uint16_t port) {
    size_t len = strlen(name), own_len = strlen(binding->name);
    if (len && name[len - 1] == '.') len--;
    if (binding->port && binding->port != port) return false;
    if (binding->name[0] == '.' ? len <= own_len : len != own_len) return false;
    return strncasecmp(name + len - own_len, binding->name, own_len) == 0;
}

unsigned binding_rank(const struct binding *binding) {
    return 2 * (unsigned)strlen(binding->name) + (binding->port != 0);
}

bool place_is_named(const struct place *place, const char *text, size_t len) {
    if (len && text[len - 1] == '.') len--;
    return len == strlen(place->name) && strncasecmp(text, place->name, len) == 0;
}
