/* kiln's settings for OpenSSL, and its errors in words. */
#pragma once

#include "protocol/base/error.h"
#include <openssl/ssl.h>

/* Both paths are PEM files. */
int tls_make_server(const char *certificate, const char *key, SSL_CTX **context, struct error *err);
/* Returns NULL when out of memory. */
SSL *tls_accept(SSL_CTX *context);
/* Makes a session that takes only a certificate for `host`, a name or an address, which the system or the PEM
 * file `authority` vouches for. That may be NULL. */
int tls_connect(const char *host, const char *authority, SSL **session, struct error *err);
/* Says why the latest call on the session failed. */
void tls_explain(const SSL *session, struct error *err);
