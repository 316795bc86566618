/* kiln's settings for OpenSSL, and its errors in words. */
#pragma once

#include "protocol/base/error.h"
#include <openssl/ssl.h>

/* With no certificate, and trusting nobody. Returns NULL when out of memory. */
SSL_CTX *tls_make_context(const SSL_METHOD *method);
/* Both paths are PEM files. */
int tls_make_server(const char *certificate, const char *key, SSL_CTX **context, struct error *err);
/* Returns NULL when out of memory. */
SSL *tls_accept(SSL_CTX *context);
/* It trusts the system's authorities and those in `authority`. Each of the PEM files may be NULL. */
int tls_make_client(const char *authority, const char *certificate, const char *key, SSL_CTX **made,
                    struct error *err);
/* Makes a session that takes only a certificate for `host`, a name or an address. */
int tls_connect_with(SSL_CTX *context, const char *host, SSL **session, struct error *err);
/* Both in one. */
int tls_connect(const char *host, const char *authority, SSL **session, struct error *err);
/* Says why the latest call on the session failed. */
void tls_explain(const SSL *session, struct error *err);
