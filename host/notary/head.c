#include "host/notary/head.h"

#include "protocol/base/cleanup.h"
#include <llhttp.h>
#include <openssl/evp.h>

#define BASIC "Basic "

struct draft {
    const struct terms *terms;
    const struct place *place;
    struct buffer *out;
    size_t start; /* of the head in `out` */
    struct error *err;
    unsigned rank; /* of the headers that are set */
};

static bool is(const char *text, const char *wanted) {
    return strcasecmp(text, wanted) == 0;
}

/* ---- What is bound to a place ---- */

enum reach { OUT_OF_REACH, ONLY_WITH_TLS, IN_REACH };

static enum reach reach_of(const char *host, size_t len, const struct place *place, unsigned *rank) {
    struct binding binding;
    struct error ignored;
    if (binding_parse(&binding, host, len, &ignored) < 0 ||
        !binding_names(&binding, place->name, place->port))
        return OUT_OF_REACH;
    *rank = binding_rank(&binding);
    return place->is_plain && !binding.allows_plain ? ONLY_WITH_TLS : IN_REACH;
}

static enum reach reach_of_secret(const struct terms *terms, int row, const struct place *place) {
    enum reach best = OUT_OF_REACH;
    for (const char *host = terms->secret_hosts[row], *end; (end = strchr(host, ' ')); host = end + 1) {
        enum reach reach = reach_of(host, (size_t)(end - host), place, &(unsigned){0});
        best = MAX(best, reach);
    }
    return best;
}

/* 0 for a header that is not for this place. */
static unsigned rank_of_header(const struct terms *terms, int row, const struct place *place) {
    unsigned rank = 0;
    const char *host = terms->header_hosts[row];
    return reach_of(host, strlen(host), place, &rank) == IN_REACH ? rank : 0;
}

/* Of the hosts with headers that name this place, only the narrowest counts. 0 if there is none. */
static unsigned best_rank(const struct terms *terms, const struct place *place) {
    unsigned best = 0;
    for (int row = 0; terms->header_names[row]; row++) {
        unsigned rank = rank_of_header(terms, row, place);
        best = MAX(best, rank);
    }
    return best;
}

/* The last row that sets this header, or -1. */
static int find_header(const struct draft *draft, const char *name) {
    int found = -1;
    for (int row = 0; draft->rank && draft->terms->header_names[row]; row++)
        if (is(draft->terms->header_names[row], name) &&
            rank_of_header(draft->terms, row, draft->place) == draft->rank)
            found = row;
    return found;
}

bool terms_apply(const struct terms *terms, const struct place *place) {
    for (int row = 0; terms->secret_names[row]; row++)
        if (reach_of_secret(terms, row, place) == IN_REACH) return true;
    return best_rank(terms, place);
}

/* ---- Values ---- */

static int add_bytes(struct draft *draft, const void *bytes, size_t len) {
    if (len > MAX_FILLED_HEAD_BYTES - (draft->out->len - draft->start))
        return error_set(draft->err, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE,
                         "with its secrets, the request's head is over %llu KiB",
                         MAX_FILLED_HEAD_BYTES / KIB);
    return buffer_append(draft->out, bytes, len) < 0
               ? error_set(draft->err, HTTP_STATUS_SERVICE_UNAVAILABLE, "out of memory")
               : 0;
}

#define ADD(draft, ...) add_texts(draft, (const char *const[]){__VA_ARGS__, NULL})

static int add_texts(struct draft *draft, const char *const *texts) {
    for (; *texts; texts++)
        if (add_bytes(draft, *texts, strlen(*texts)) < 0) return -1;
    return 0;
}

static int refuse_downgrade(const struct draft *draft, int row) {
    error_format(draft->err, HTTP_STATUS_FORBIDDEN, "the secret %s is not sent over plain HTTP",
                 draft->terms->secret_names[row]);
    return error_remedy(draft->err, "use HTTPS, or bind it to http://%.200s:%u", draft->place->name,
                        draft->place->port);
}

/* The guest's text may use only the secrets that are bound to this place. Its other placeholders stay. */
static int add_filled(struct draft *draft, const char *text, bool is_guests) {
    for (struct placeholder found; placeholder_find(text, &found); text = found.end) {
        int row = terms_find_secret(draft->terms, &found);
        enum reach reach = row < 0     ? OUT_OF_REACH
                           : is_guests ? reach_of_secret(draft->terms, row, draft->place)
                                       : IN_REACH;
        if (reach == ONLY_WITH_TLS) return refuse_downgrade(draft, row);
        if (add_bytes(draft, text, (size_t)((reach == IN_REACH ? found.start : found.end) - text)) < 0 ||
            (reach == IN_REACH && ADD(draft, draft->terms->secret_values[row]) < 0))
            return -1;
    }
    return ADD(draft, text);
}

/* The "user:password" of Basic authentication if that has a placeholder, and else NULL. */
static char *decode_credentials(const char *value) {
    if (strncasecmp(value, BASIC, strlen(BASIC)) != 0) return NULL;
    const char *encoded = value + strlen(BASIC);
    AUTO_FREE char *decoded = calloc(1, strlen(encoded) + 1);
    if (!decoded || EVP_DecodeBlock((uint8_t *)decoded, (const uint8_t *)encoded, (int)strlen(encoded)) < 0)
        return NULL;
    return placeholder_find(decoded, &(struct placeholder){0}) ? TAKE(decoded) : NULL;
}

/* They count as the guest's text in a set header too, as nobody has vetted a placeholder that is encoded. */
static int add_credentials(struct draft *draft, const char *credentials) {
    AUTO(buffer_free) struct buffer filled = {0};
    struct draft aside = {draft->terms, draft->place, &filled, .err = draft->err};
    if (add_filled(&aside, credentials, true) < 0) return -1;
    AUTO_FREE char *encoded = malloc(4 * howmany(filled.len, 3) + 1);
    if (!encoded) return error_set(draft->err, HTTP_STATUS_SERVICE_UNAVAILABLE, "out of memory");
    EVP_EncodeBlock((uint8_t *)encoded, buffer_bytes(&filled).data, (int)filled.len);
    return ADD(draft, BASIC, encoded);
}

/* Servers send these back as a matter of course. */
static bool is_echoed(const char *name) {
    static const char *const names[] = {"Origin", "Access-Control-Request-Headers",
                                        "Access-Control-Request-Method", "X-Request-Id"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is(name, names[i])) return true;
    return false;
}

static int add_header(struct draft *draft, const char *name, const char *value, bool is_guests) {
    if (is_echoed(name)) return ADD(draft, name, ": ", value, "\r\n");
    AUTO_FREE char *credentials = is(name, "Authorization") ? decode_credentials(value) : NULL;
    if (ADD(draft, name, ": ") < 0 ||
        (credentials ? add_credentials(draft, credentials) : add_filled(draft, value, is_guests)) < 0)
        return -1;
    return ADD(draft, "\r\n");
}

/* ---- The guest's headers ---- */

static int check_host(const struct draft *draft, const char *value) {
    char port[8];
    const char *colon = strchrnul(value, ':');
    snprintf(port, sizeof port, ":%u", draft->place->port);
    if (place_is_named(draft->place, value, (size_t)(colon - value)) && (!*colon || is(colon, port)))
        return 0;
    return error_set(draft->err, HTTP_STATUS_MISDIRECTED_REQUEST,
                     "the Host header must name %s%s, which this connection was made to", draft->place->name,
                     port);
}

/* A server that saw the request end elsewhere would take the next one, secrets and all, for a body. */
static int check_framing(const struct draft *draft, const struct head *head, const char *name,
                         const char *value) {
    if (!is_header_name(name) || strpbrk(value, "\r\n"))
        return error_set(draft->err, HTTP_STATUS_BAD_REQUEST, "a header is not well formed");
    if (is(name, "Transfer-Encoding") && (!is(value, "chunked") || head->minor_version == 0))
        return error_set(draft->err, HTTP_STATUS_NOT_IMPLEMENTED,
                         "the only Transfer-Encoding is chunked, in HTTP/1.1");
    return 0;
}

static int add_guests_header(struct draft *draft, const char *name, const char *value) {
    /* Requests in HTTP/2 would pass unread. A server is free to ignore the offer, so clients cope. */
    if (is(name, "Upgrade") && strcasestr(value, "h2")) return 0;
    if (find_header(draft, name) >= 0) return 0;
    if (is_framing_header(name)) return ADD(draft, name, ": ", value, "\r\n");
    return add_header(draft, name, value, true);
}

static int add_guests_headers(struct draft *draft, const struct head *head) {
    const char *target = (const char *)head->texts.data, *end = target + head->texts.len;
    unsigned hosts = 0, encodings = 0;
    for (const char *name = strchr(target, '\0') + 1, *value; name < end; name = strchr(value, '\0') + 1) {
        value = strchr(name, '\0') + 1;
        hosts += is(name, "Host");
        encodings += is(name, "Transfer-Encoding");
        if (value == end || hosts > 1 || encodings > 1)
            return error_set(draft->err, HTTP_STATUS_BAD_REQUEST, "a header is repeated or unfinished");
        if (check_framing(draft, head, name, value) < 0 ||
            (is(name, "Host") && check_host(draft, value) < 0) || add_guests_header(draft, name, value) < 0)
            return -1;
    }
    return hosts ? 0 : ADD(draft, "Host: ", draft->place->name, "\r\n");
}

/* ---- The whole ---- */

static int check_request(const struct head *head, const char *target, struct error *err) {
    if (is(head->method, "TRACE") || is(head->method, "CONNECT"))
        return error_set(err, HTTP_STATUS_METHOD_NOT_ALLOWED, "%s is not passed to a host that has a secret",
                         head->method);
    if (target[0] == '/' || is(target, "*")) return 0;
    error_format(err, HTTP_STATUS_BAD_REQUEST, "the request's target is not a path");
    return error_remedy(err, "do not use this host as a proxy");
}

static int add_head(struct draft *draft, const struct head *head) {
    const struct terms *terms = draft->terms;
    const char *target = (const char *)head->texts.data;
    if (check_request(head, target, draft->err) < 0 ||
        ADD(draft, head->method, " ", target, head->minor_version ? " HTTP/1.1\r\n" : " HTTP/1.0\r\n") < 0 ||
        (head->is_last && ADD(draft, "Connection: close\r\n") < 0) || add_guests_headers(draft, head) < 0)
        return -1;
    for (int row = 0; terms->header_names[row]; row++)
        if (rank_of_header(terms, row, draft->place) && find_header(draft, terms->header_names[row]) == row &&
            add_header(draft, terms->header_names[row], terms->header_values[row], false) < 0)
            return -1;
    return ADD(draft, "\r\n");
}

int head_write(const struct head *head, const struct terms *terms, const struct place *place,
               struct buffer *out, struct error *err) {
    struct draft draft = {terms, place, out, out->len, err, best_rank(terms, place)};
    if (add_head(&draft, head) == 0) return 0;
    out->len = draft.start;
    return -1;
}
