#include "host/api/ports/pass.h"

#include "host/api/ports/name.h"
#include "host/store/values.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#define COOKIE_S (12 * 3600)
/* Browsers let no other host set a cookie whose name begins so, but allow it only over HTTPS. */
#define HOST_ONLY "__Host-"
#define LINK_REMEDY "get a new link with `kiln port %s %u --url`"

struct pass pass_make(const struct tenant *tenant, uint32_t port, enum pass_use use, int64_t expiry_ms) {
    struct pass pass = {0};
    char terms[64];
    uint8_t digest[SHA256_DIGEST_LENGTH];
    int len = snprintf(terms, sizeof terms, "pass:%d:%u:%" PRId64, use, port, expiry_ms);
    if (!HMAC(EVP_sha256(), tenant->token, TOKEN_BYTES, (const uint8_t *)terms, len, digest, NULL))
        return pass;
    char *end = pass.text + snprintf(pass.text, sizeof pass.text, "%" PRId64 ".", expiry_ms);
    text_hex(end, digest, sizeof digest);
    return pass;
}

enum standing { FORGED, EXPIRED, GOOD };

/* `given` lies within a string. */
static enum standing judge(const struct tenant *tenant, uint32_t port, enum pass_use use,
                           struct bytes given) {
    int64_t expiry_ms = strtoll((const char *)given.data, NULL, 10);
    struct pass real = pass_make(tenant, port, use, expiry_ms);
    if (!given.len || given.len != strlen(real.text) || CRYPTO_memcmp(given.data, real.text, given.len) != 0)
        return FORGED;
    return expiry_ms < time_now_ms() ? EXPIRED : GOOD;
}

int pass_check_link(const struct tenant *tenant, uint32_t port, const char *given, struct error *err) {
    enum standing standing = judge(tenant, port, PASS_IN_LINK, bytes_of_text(given));
    if (standing == GOOD) return 0;
    error_format(err, EACCES, "this link %s",
                 standing == EXPIRED ? "has expired" : "is not for this port, or is damaged");
    return error_remedy(err, LINK_REMEDY, tenant->id, port);
}

/* ---- Cookies ---- */

struct cookie pass_make_cookie(const struct tenant *tenant, uint32_t port, bool is_secure) {
    struct cookie cookie;
    snprintf(cookie.text, sizeof cookie.text,
             "%s" PASS_COOKIE "=%s; Path=/; Max-Age=%d; HttpOnly; SameSite=Lax%s", is_secure ? HOST_ONLY : "",
             pass_make(tenant, port, PASS_IN_COOKIE, time_now_ms() + 1000LL * COOKIE_S).text, COOKIE_S,
             is_secure ? "; Secure" : "");
    return cookie;
}

/* One with no name is sent back as its value alone. */
bool pass_is_cookie(const char *cookie) {
    cookie += strspn(cookie, "= \t");
    if (strncasecmp(cookie, HOST_ONLY, strlen(HOST_ONLY)) == 0) cookie += strlen(HOST_ONLY);
    if (!text_starts_with(cookie, PASS_COOKIE)) return false;
    cookie += strlen(PASS_COOKIE);
    return cookie[strspn(cookie, " \t")] == '=';
}

struct bytes cookies_next(const char **cookies) {
    const char *start = *cookies + strspn(*cookies, "; \t");
    *cookies = strchrnul(start, ';');
    return (struct bytes){(const uint8_t *)start, (size_t)(*cookies - start)};
}

/* All are tried, so that one which a neighbour has planted for the whole domain hides nothing. */
static bool has_good_cookie(const struct tenant *tenant, uint32_t port, const char *name,
                            const char *cookies) {
    size_t skipped = strlen(name);
    for (struct bytes cookie; (cookie = cookies_next(&cookies)).len;)
        if (text_starts_with((const char *)cookie.data, name) &&
            judge(tenant, port, PASS_IN_COOKIE,
                  (struct bytes){cookie.data + skipped, cookie.len - skipped}) == GOOD)
            return true;
    return false;
}

static bool header_is(const struct http_exchange *exchange, const char *name, const char *value) {
    return strcmp(OR_DEFAULT(http_header(exchange, name), ""), value) == 0;
}

/* To a browser all sandboxes under one domain are one site, so SameSite does not keep them apart. Any page
 * may send its user here, as that shows it nothing. WebSockets, and plain HTTP outside localhost, have no
 * Sec-Fetch headers. */
static bool is_from_elsewhere(const struct http_exchange *exchange) {
    if (http_header(exchange, "Sec-Fetch-Site")) {
        bool is_visit =
            header_is(exchange, "Sec-Fetch-Dest", "document") && strcmp(http_method(exchange), "GET") == 0;
        return !is_visit && !header_is(exchange, "Sec-Fetch-Site", "same-origin") &&
               !header_is(exchange, "Sec-Fetch-Site", "none");
    }
    const char *page = OR_DEFAULT(http_header(exchange, "Origin"), http_header(exchange, "Referer"));
    return page && !url_after_host(page, OR_DEFAULT(http_header(exchange, "Host"), ""));
}

int pass_check_cookie(const struct tenant *tenant, uint32_t port, const struct http_exchange *exchange,
                      struct error *err) {
    const char *name = is_over_https(exchange) ? HOST_ONLY PASS_COOKIE "=" : PASS_COOKIE "=";
    if (!has_good_cookie(tenant, port, name, OR_DEFAULT(http_header(exchange, "Cookie"), ""))) {
        error_format(err, EACCES, "the ports of the sandbox %s are private", tenant->id);
        return error_remedy(err, "send its trafficAccessToken as E2B-Traffic-Access-Token, or " LINK_REMEDY,
                            tenant->id, port);
    }
    if (!is_from_elsewhere(exchange)) return 0;
    error_format(err, EACCES, "the cookie of a private port is good only for that port's own pages");
    return error_remedy(err,
                        "from elsewhere, send the sandbox's trafficAccessToken as E2B-Traffic-Access-Token");
}
