#include "host/egress/tls_hello.h"

#include <stdbool.h>

/* RFC 8446, sections 4 and 5.1, and RFC 6066, section 3. */
enum { CLIENT_HELLO = 1, VERSION_BYTES = 2, RANDOM_BYTES = 32, SERVER_NAME = 0, HOST_NAME = 0 };

static bool take(struct bytes *from, size_t len, struct bytes *part) {
    if (len > from->len) return false;
    *part = (struct bytes){from->data, len};
    *from = (struct bytes){from->data + len, from->len - len};
    return true;
}

static bool take_number(struct bytes *from, size_t width, size_t *number) {
    struct bytes digits;
    if (!take(from, width, &digits)) return false;
    *number = 0;
    for (size_t i = 0; i < width; i++) *number = *number << 8 | digits.data[i];
    return true;
}

/* A length of `width` bytes, and then that many. */
static bool take_vector(struct bytes *from, size_t width, struct bytes *part) {
    size_t len;
    return take_number(from, width, &len) && take(from, len, part);
}

static bool take_message(struct bytes *from, size_t *type, struct bytes *body) {
    return take_number(from, 1, type) && take_vector(from, 3, body);
}

int tls_hello_gather(struct bytes in, size_t *at, struct buffer *message) {
    struct bytes rest = {in.data + *at, in.len - *at}, part;
    for (size_t type; take_number(&rest, 1, &type); *at = in.len - rest.len) {
        if (type != TLS_HANDSHAKE) return -1;
        if (!take(&rest, VERSION_BYTES, &part) || !take_vector(&rest, 2, &part)) return 0;
        if (part.len == 0 || buffer_append(message, part.data, part.len) < 0) return -1;
        struct bytes gathered = buffer_bytes(message);
        if (!take_message(&gathered, &type, &part)) continue;
        *at = in.len - rest.len;
        return type == CLIENT_HELLO && gathered.len == 0 ? 1 : -1;
    }
    return 0;
}

static bool take_only_name(struct bytes extension, struct bytes *name) {
    struct bytes list;
    size_t kind;
    return take_vector(&extension, 2, &list) && take_number(&list, 1, &kind) && kind == HOST_NAME &&
           take_vector(&list, 2, name) && name->len > 0 && list.len == 0 && extension.len == 0;
}

int tls_hello_name(struct bytes message, struct bytes *name) {
    struct bytes hello, session, ciphers, compressions, extensions = {0}, part;
    size_t type;
    *name = (struct bytes){0};
    if (!take_message(&message, &type, &hello) || !take(&hello, VERSION_BYTES + RANDOM_BYTES, &part) ||
        !take_vector(&hello, 1, &session) || !take_vector(&hello, 2, &ciphers) ||
        !take_vector(&hello, 1, &compressions) || (hello.len && !take_vector(&hello, 2, &extensions)) ||
        hello.len)
        return -1;
    while (extensions.len) {
        if (!take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &part)) return -1;
        if (type == SERVER_NAME && (name->len || !take_only_name(part, name))) return -1;
    }
    return 0;
}
