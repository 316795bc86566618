#include "host/service/licence.h"

#include "host/disk/members.h"
#include "host/service/service.h"
#include "host/store/grant.h"
#include "host/store/secret_fields.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_LICENCE_BYTES (256 * KIB)
#define MAX_HEADER_BYTES 8192
#define IDENTITY_OPENING "${e2b.identity."
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const char *const lists[] = {"allow", "deny", "secrets"};

static size_t place_of(const json_t *words, const char *word) {
    size_t place = 0;
    while (place < json_array_size(words) &&
           strcasecmp(json_string_value(json_array_get(words, place)), word) != 0)
        place++;
    return place;
}

bool texts_have(const json_t *words, const char *word) {
    return place_of(words, word) < json_array_size(words);
}

const char **texts_borrow(json_t *words) {
    const char **list = calloc(json_array_size(words) + json_object_size(words) + 1, sizeof *list),
               **next = list;
    const char *key;
    json_t *unused;
    if (!list) return NULL;
    for (size_t i = 0; i < json_array_size(words); i++) *next++ = json_string_value(json_array_get(words, i));
    json_object_foreach(words, key, unused) *next++ = key;
    return list;
}

/* ---- Making one ---- */

json_t *licence_open(void) {
    return json_pack("{s[s]}", "allow", EVERYWHERE);
}

json_t *licence_for_copy(const json_t *licence) {
    return json_pack("{sO* sO* sO*}", "allow", json_object_get(licence, "allow"), "deny",
                     json_object_get(licence, "deny"), "no_internet",
                     json_object_get(licence, "no_internet"));
}

static bool remove_headers(json_t *by_host, const char *word) {
    const char *host;
    json_t *unused;
    json_object_foreach(by_host, host, unused) {
        if (strcasecmp(host, word) == 0) return json_object_del(by_host, host) == 0;
    }
    return false;
}

static int remove_word(json_t *licence, const char *word, struct error *err) {
    bool was_there = remove_headers(json_object_get(licence, "headers"), word);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        json_t *words = json_object_get(licence, lists[i]);
        while (json_array_remove(words, place_of(words, word)) == 0) was_there = true;
    }
    if (was_there) return 0;
    error_format(err, EINVAL, "the sandbox has no rule or secret \"%.200s\" to remove", word);
    return error_remedy(err, "name it as `kiln network ID` shows it");
}

static int add_words(json_t *licence, const char *list, const json_t *more) {
    if (!json_object_get(licence, list) && json_object_set_new(licence, list, json_array()) < 0) return -1;
    json_t *words = json_object_get(licence, list);
    for (size_t i = 0; i < json_array_size(more); i++) {
        json_t *word = json_array_get(more, i);
        if (!texts_have(words, json_string_value(word)) && json_array_append(words, word) < 0) return -1;
    }
    return 0;
}

json_t *licence_revise(const json_t *licence, const struct revision *revision, struct error *err) {
    json_auto_t *revised = json_deep_copy(licence);
    *err = NO_MEMORY;
    if (!revised ||
        (revision->replaced && json_object_update_new(revised, json_deep_copy(revision->replaced)) < 0))
        return NULL;
    /* First, as that bounds the time that the rest takes. */
    if (licence_check(revised, err) < 0 || (revision->added && licence_check(revision->added, err) < 0))
        return NULL;
    for (size_t i = 0; i < json_array_size(revision->removed); i++)
        if (remove_word(revised, json_string_value(json_array_get(revision->removed, i)), err) < 0)
            return NULL;
    *err = NO_MEMORY;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (add_words(revised, lists[i], json_object_get(revision->added, lists[i])) < 0) return NULL;
    return licence_check(revised, err) < 0 ? NULL : TAKE(revised);
}

/* ---- Checking one ---- */

static int check_rules(json_t *allowed, json_t *denied, struct error *err) {
    AUTO_FREE const char **allow = texts_borrow(allowed);
    AUTO_FREE const char **deny = texts_borrow(denied);
    kiln_error cause;
    if (!allow || !deny) return error_no_memory(err);
    return kiln_rules_check(&(struct kiln_rules){allow, deny}, &cause) < 0 ? error_import(err, &cause) : 0;
}

/* The server that gets a header is known by its certificate, and so by a name. */
static int check_host(const char *host, struct error *err) {
    const char *rule = secret_rule(host), *name = rule + (text_starts_with(rule, "*.") ? strlen("*.") : 0);
    size_t len = strspn(name, LETTERS_AND_DIGITS "-_.");
    kiln_error cause;
    if (len > strspn(name, "0123456789.") && (!name[len] || name[len] == ':') && !strchr(name + len, '-') &&
        kiln_rules_check(&(struct kiln_rules){(const char *const[]){rule, NULL}, NULL}, &cause) == 0)
        return 0;
    error_format(err, EINVAL, "headers cannot be added for \"%.200s\"", host);
    return error_remedy(err, "give a name such as api.example.com or *.example.com, with or without :PORT");
}

/* libkiln refuses these too, but a paused sandbox's headers reach it only at the resume. */
static bool is_framing(const char *name) {
    static const char *const names[] = {"Host", "Content-Length", "Transfer-Encoding", "Connection",
                                        "Upgrade"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i]) == 0) return true;
    return false;
}

/* A value may be a secret itself, so it is not quoted. */
static int check_header(const char *name, const char *value, struct error *err) {
    if (!name[0] || name[strspn(name, LETTERS_AND_DIGITS "!#$%&'*+-.^_`|~")])
        return error_set(err, EINVAL, "\"%.100s\" is no header's name", name);
    if (is_framing(name))
        return error_set(err, EINVAL, "the header %s belongs to the request, and cannot be set", name);
    if (strlen(name) + strlen(value) > MAX_HEADER_BYTES)
        return error_set(err, EINVAL, "the header %.100s is longer than %d bytes", name, MAX_HEADER_BYTES);
    for (const char *at = value; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\t') || *at == 0x7f)
            return error_set(err, EINVAL, "the header %.100s has a line break or another control character",
                             name);
    if (!strstr(value, IDENTITY_OPENING)) return 0;
    error_format(err, EINVAL, "the header %.100s has an iam token, which kiln " KILN_VERSION " does not make",
                 name);
    return error_remedy(err, "use a secret");
}

static int check_headers(json_t *by_host, struct error *err) {
    const char *host, *name;
    json_t *headers, *value;
    size_t count = 0;
    json_object_foreach(by_host, host, headers) {
        if (check_host(host, err) < 0) return -1;
        if ((count += MAX(json_object_size(headers), 1)) > MAX_HEADERS)
            return error_set(err, EINVAL, "a sandbox may have at most %d headers", MAX_HEADERS);
        json_object_foreach(headers, name, value) {
            if (check_header(name, json_string_value(value), err) < 0) return -1;
        }
    }
    return 0;
}

int licence_check(const json_t *licence, struct error *err) {
    if (json_dumpb(licence, NULL, 0, JSON_COMPACT) > MAX_LICENCE_BYTES)
        return error_set(err, EINVAL, "a sandbox may have at most %llu KiB of rules and headers",
                         MAX_LICENCE_BYTES / KIB);
    if (check_rules(json_object_get(licence, "allow"), json_object_get(licence, "deny"), err) < 0 ||
        check_headers(json_object_get(licence, "headers"), err) < 0)
        return -1;
    json_auto_t *names = licence_secrets(licence);
    if (!names) return error_no_memory(err);
    if (MAX(json_object_size(names), json_array_size(json_object_get(licence, "secrets"))) <=
        GRANT_MOST_SECRETS)
        return 0;
    return error_set(err, EINVAL, "a sandbox may have at most %d secrets", GRANT_MOST_SECRETS);
}

/* ---- Reading one ---- */

const char *licence_bridge(const json_t *licence) {
    return text_or_null(licence, "bridge");
}

json_t *licence_describe(const json_t *licence, bool with_values) {
    json_t *described = json_object(),
           *by_host = OR_DEFAULT(json_deep_copy(json_object_get(licence, "headers")), json_object());
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_object_set_new(described, lists[i],
                            OR_DEFAULT(json_incref(json_object_get(licence, lists[i])), json_array()));
    const char *host, *name;
    json_t *headers, *value;
    json_object_foreach(with_values ? NULL : by_host, host, headers) {
        json_object_foreach(headers, name, value) json_string_set(value, "");
    }
    json_object_set_new(described, "headers", by_host);
    json_object_set_new(described, "bridge",
                        OR_DEFAULT(json_incref(json_object_get(licence, "bridge")), json_null()));
    return described;
}

int placeholders_gather(const char *text, json_t *names) {
    while ((text = strstr(text, SECRET_OPENING))) {
        text += strlen(SECRET_OPENING);
        size_t len = strcspn(text, "{}");
        if (text[len] == '}' && json_object_setn_new(names, text, len, json_true()) < 0) return -1;
    }
    return 0;
}

int placeholders_gather_all(json_t *texts, json_t *names) {
    const char *name;
    json_t *text;
    json_object_foreach(texts, name, text) {
        if (placeholders_gather(json_string_value(text), names) < 0) return -1;
    }
    return 0;
}

json_t *licence_secrets(const json_t *licence) {
    json_auto_t *names = json_object();
    const char *host;
    json_t *headers, *name;
    size_t i;
    json_array_foreach(json_object_get(licence, "secrets"), i, name) {
        if (json_object_set_new(names, json_string_value(name), json_true()) < 0) return NULL;
    }
    json_object_foreach(json_object_get(licence, "headers"), host, headers) {
        if (placeholders_gather_all(headers, names) < 0) return NULL;
    }
    return TAKE(names);
}
