#include "host/store/secret_fields.h"

#include "host/disk/members.h"
#include "host/store/secrets.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <string.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define HTTPS_ONLY "https://"
#define MOST_HOSTS 32
#define HOST_BYTES 270
#define LINE_BYTES 8192 /* of a header or a command */

/* E2B's limits. */
#define METADATA_ENTRIES 32
#define METADATA_KEY_BYTES 128
#define METADATA_VALUE_BYTES 1024
#define METADATA_BYTES 8192

static bool starts_as(const char *name, const char *prefix) {
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

int secret_check_name(const char *name, struct error *err) {
    size_t len = strspn(name, LETTERS_AND_DIGITS "_.-");
    if (len > 0 && len <= SECRET_NAME_BYTES && !name[len] && !starts_as(name, SECRET_ID_PREFIX) &&
        !starts_as(name, RANDOM_REFERENCE_PREFIX))
        return 0;
    /* What follows may be a value that was typed in the wrong place. */
    error_format(err, EINVAL, "'%.*s%s' cannot name a secret", (int)MIN(len + 1, 40), name,
                 strlen(name) > MIN(len + 1, 40) ? "..." : "");
    return error_remedy(err,
                        "use up to %d letters, digits, '_', '.' and '-', and begin with neither "
                        "'" SECRET_ID_PREFIX "' nor '" RANDOM_REFERENCE_PREFIX "'",
                        SECRET_NAME_BYTES);
}

int secret_check_value(const char *value, size_t len, struct error *err) {
    if (len == 0) return error_set(err, EINVAL, "the value is empty");
    if (len > SECRET_VALUE_BYTES)
        return error_set(err, EINVAL, "the value is longer than %llu bytes", SECRET_VALUE_BYTES);
    json_auto_t *text = memchr(value, '\0', len) ? NULL : json_stringn(value, len);
    if (text) return 0;
    error_format(err, EINVAL, "the value is not text in UTF-8");
    return error_remedy(err, "save it as UTF-8, or encode it, as with base64");
}

/* Takes the first line off, with its end. */
static struct bytes take_line(struct bytes *text) {
    struct bytes line = {text->data, 0};
    while (line.len < text->len && line.data[line.len] != '\n' && line.data[line.len] != '\r') line.len++;
    size_t len = line.len;
    if (len < text->len && text->data[len] == '\r') len++;
    if (len < text->len && text->data[len] == '\n') len++;
    *text = (struct bytes){text->data + len, text->len - len};
    return line;
}

static bool is_blank(struct bytes line) {
    while (line.len > 0 && isblank(line.data[line.len - 1])) line.len--;
    return line.len == 0;
}

char *secret_tidy(struct bytes saved, size_t *len) {
    char *value = malloc(saved.len + sizeof "\n"), *end = value;
    size_t filled_lines = 0;
    *len = 0;
    if (!value) return NULL;
    for (saved = utf8_without_mark(saved); saved.len > 0;) {
        struct bytes line = take_line(&saved);
        if (is_blank(line) && filled_lines == 0) continue;
        end = stpcpy(mempcpy(end, line.data, line.len), "\n");
        if (!is_blank(line)) *len = (size_t)(end - value) - (++filled_lines == 1);
    }
    value[*len] = '\0';
    return value;
}

static int check_metadata(const json_t *metadata, struct error *err) {
    bool is_sound = json_is_object(metadata) && json_object_size(metadata) <= METADATA_ENTRIES;
    size_t bytes = 0;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)metadata, key, value) {
        is_sound &= json_is_string(value) && strlen(key) <= METADATA_KEY_BYTES &&
                    json_string_length(value) <= METADATA_VALUE_BYTES &&
                    json_string_length(value) == strlen(json_string_value(value));
        bytes += strlen(key) + json_string_length(value);
    }
    if (is_sound && bytes <= METADATA_BYTES) return 0;
    return error_set(err, EINVAL,
                     "metadata takes up to %d texts of %d bytes under keys of %d, and %d bytes in all",
                     METADATA_ENTRIES, METADATA_VALUE_BYTES, METADATA_KEY_BYTES, METADATA_BYTES);
}

const char *secret_rule(const char *host) {
    return host + (strncmp(host, HTTPS_ONLY, strlen(HTTPS_ONLY)) == 0 ? strlen(HTTPS_ONLY) : 0);
}

static bool is_host(const char *host) {
    if (!host || strlen(host) > HOST_BYTES) return false;
    host = secret_rule(host);
    if (strspn(host, "0123456789.") == strcspn(host, ":")) return false; /* an address */
    if (starts_as(host, "*.")) host += strlen("*.");
    size_t len = strspn(host, LETTERS_AND_DIGITS "_.-"),
           digits = host[len] == ':' ? strspn(host + len + 1, "0123456789") : 0;
    return len > 0 && !host[digits ? len + 1 + digits : len];
}

static int check_hosts(const json_t *hosts, struct error *err) {
    if (!json_is_array(hosts) || json_array_size(hosts) > MOST_HOSTS)
        return error_set(err, EINVAL, "a secret takes a list of up to %d hosts", MOST_HOSTS);
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *host = json_string_value(json_array_get(hosts, i));
        if (is_host(host)) continue;
        error_format(err, EINVAL, "a secret cannot be bound to '%.100s'", OR_DEFAULT(host, ""));
        return error_remedy(err,
                            "give a name such as api.example.com or *.example.com, with or without :PORT");
    }
    return 0;
}

static int check_header(const json_t *secret, struct error *err) {
    const char *header = text_at(secret, "header");
    size_t name_len = strspn(header, LETTERS_AND_DIGITS "-_");
    const char *mark = strstr(header, SECRET_MARK);
    bool is_sound = name_len > 0 && header[name_len] == ':' && mark && !strstr(mark + 1, SECRET_MARK) &&
                    strlen(header) <= LINE_BYTES;
    for (const char *at = header; *at; at++) is_sound &= (unsigned char)*at >= ' ' && *at != 0x7f;
    if (!is_sound) {
        error_format(err, EINVAL, "the header must be one line with a name, a colon, and one " SECRET_MARK);
        return error_remedy(err, "write it like 'Authorization: Bearer " SECRET_MARK "'");
    }
    if (json_array_size(json_object_get(secret, "hosts"))) return 0;
    error_format(err, EINVAL, "the header would go to no host");
    return error_remedy(err, "add --host NAME");
}

static int check_source(const json_t *secret, struct error *err) {
    const json_t *value = json_object_get(secret, "value");
    const char *fetch = text_or_null(secret, "fetch"), *revoke = text_or_null(secret, "revoke");
    if (revoke && !fetch) {
        error_format(err, EINVAL, "only a secret that is fetched can be revoked");
        return error_remedy(err, "add --fetch LINE");
    }
    if (fetch && MAX(strlen(fetch), strlen(OR_DEFAULT(revoke, ""))) > LINE_BYTES)
        return error_set(err, EINVAL, "a command is longer than %d bytes", LINE_BYTES);
    if (fetch) return 0;
    if (!json_is_string(value)) return error_set(err, EINVAL, "the secret needs a value, as text");
    return secret_check_value(json_string_value(value), json_string_length(value), err);
}

int secret_check(const json_t *secret, struct error *err) {
    const json_t *metadata = json_object_get(secret, "metadata"), *hosts = json_object_get(secret, "hosts");
    if (!text_or_null(secret, "id")) return error_set(err, EINVAL, "a secret has no id");
    if (secret_check_name(text_at(secret, "name"), err) < 0) return -1;
    if (metadata && check_metadata(metadata, err) < 0) return -1;
    if (hosts && check_hosts(hosts, err) < 0) return -1;
    if (json_object_get(secret, "header") && check_header(secret, err) < 0) return -1;
    if (check_source(secret, err) < 0) return -1;
    if (!json_array_size(hosts) || !strpbrk(text_at(secret, "value"), "\r\n")) return 0;
    error_format(err, EINVAL, "a value of several lines cannot go into a header");
    return error_remedy(err, "store it under a name that has no --host, and use --lease");
}
