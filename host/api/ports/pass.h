/* Passes, with which a browser opens a private port: first in a link, and then in the cookie that the link
 * sets. A pass is its expiry, signed with the sandbox's token for one port and one of those two uses. So
 * nothing is stored, and it lasts through pauses and restarts, but opens no fork. */
#pragma once

#include "host/api/call.h"

#define PASS_COOKIE "kiln_pass"

enum pass_use { PASS_IN_LINK, PASS_IN_COOKIE };

struct pass {
    char text[96]; /* empty when out of memory */
};

struct pass pass_make(const struct tenant *tenant, uint32_t port, enum pass_use use, int64_t expiry_ms);
int pass_check_link(const struct tenant *tenant, uint32_t port, const char *given, struct error *err);
/* Fails unless the request has a good cookie, and was not made by another origin's page. */
int pass_check_cookie(const struct tenant *tenant, uint32_t port, const struct http_exchange *exchange,
                      struct error *err);

struct cookie {
    char text[256];
};

/* A new pass, as the value of a Set-Cookie header. */
struct cookie pass_make_cookie(const struct tenant *tenant, uint32_t port, bool is_secure);
/* Whether a cookie, from its name on, is a pass or could be taken for one. */
bool pass_is_cookie(const char *cookie);
/* Takes the first cookie off a Cookie header's value. It is empty at the end. */
struct bytes cookies_next(const char **cookies);
