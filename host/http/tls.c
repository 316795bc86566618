#include "host/http/tls.h"

#include "protocol/base/cleanup.h"
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <string.h>

static const uint8_t PROTOCOLS[] = {8, 'h', 't', 't', 'p', '/', '1', '.', '1'};

static void release_context(SSL_CTX **context) {
    SSL_CTX_free(*context);
}

/* The earliest of OpenSSL's errors is the cause. */
static const char *take_reason(void) {
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code)) return strerror(ERR_GET_REASON(code));
    return OR_DEFAULT(ERR_reason_error_string(code), "unknown error");
}

static int refuse_file(const char *what, const char *path, const char *remedy, struct error *err) {
    error_set(err, EINVAL, "cannot use %s as the TLS %s: %s", path, what, take_reason());
    return error_remedy(err, "%s", remedy);
}

SSL_CTX *tls_make_context(const SSL_METHOD *method) {
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context) return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Many peers close without TLS's farewell, and HTTP's own lengths show a message that was cut short. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* A client that reads on one thread and writes on another can stall if a ticket comes as it sends its
     * request, as Python's websockets.sync does. */
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static int on_protocols(SSL *session, const uint8_t **chosen, uint8_t *chosen_len, const uint8_t *offered,
                        unsigned offered_len, void *data) {
    (void)session, (void)data;
    int result = SSL_select_next_proto((uint8_t **)chosen, chosen_len, PROTOCOLS, sizeof PROTOCOLS, offered,
                                       offered_len);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int take_certificate(SSL_CTX *made, const char *certificate, const char *key, struct error *err) {
    SSL_CTX_set_default_passwd_cb_userdata(made, ""); /* or OpenSSL would ask at the terminal */
    if (SSL_CTX_use_certificate_chain_file(made, certificate) != 1)
        return refuse_file("certificate", certificate, "name a PEM file with the server's certificate first",
                           err);
    if (SSL_CTX_use_PrivateKey_file(made, key, SSL_FILETYPE_PEM) != 1 || SSL_CTX_check_private_key(made) != 1)
        return refuse_file("key", key, "name a PEM file with that certificate's key, and no passphrase", err);
    return 0;
}

int tls_make_server(const char *certificate, const char *key, SSL_CTX **context, struct error *err) {
    AUTO(release_context) SSL_CTX *made = tls_make_context(TLS_server_method());
    if (!made) return error_no_memory(err);
    SSL_CTX_set_alpn_select_cb(made, on_protocols, NULL);
    if (take_certificate(made, certificate, key, err) < 0) return -1;
    *context = TAKE(made);
    return 0;
}

SSL *tls_accept(SSL_CTX *context) {
    SSL *session = SSL_new(context);
    if (session) SSL_set_accept_state(session);
    return session;
}

static bool expect_host(SSL *session, const char *host) {
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) return true;
    return SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host);
}

int tls_make_client(const char *authority, const char *certificate, const char *key, SSL_CTX **made,
                    struct error *err) {
    AUTO(release_context) SSL_CTX *context = tls_make_context(TLS_client_method());
    if (!context || !SSL_CTX_set_default_verify_paths(context)) return error_no_memory(err);
    if (authority && SSL_CTX_load_verify_file(context, authority) != 1)
        return refuse_file("authority", authority, "name a PEM file of certificates", err);
    /* The file may hold just the server's own certificate, without whoever signed it. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    if (certificate && take_certificate(context, certificate, OR_DEFAULT(key, certificate), err) < 0)
        return -1;
    *made = TAKE(context);
    return 0;
}

int tls_connect_with(SSL_CTX *context, const char *host, SSL **session, struct error *err) {
    SSL *made = SSL_new(context);
    if (!made || !expect_host(made, host) || SSL_set_alpn_protos(made, PROTOCOLS, sizeof PROTOCOLS) != 0) {
        SSL_free(made);
        return error_no_memory(err);
    }
    SSL_set_verify(made, SSL_VERIFY_PEER, NULL);
    SSL_set_connect_state(made);
    *session = made;
    return 0;
}

int tls_connect(const char *host, const char *authority, SSL **session, struct error *err) {
    AUTO(release_context) SSL_CTX *context = NULL;
    return tls_make_client(authority, NULL, NULL, &context, err) < 0
               ? -1
               : tls_connect_with(context, host, session, err);
}

void tls_explain(const SSL *session, struct error *err) {
    long verdict = SSL_get_verify_result(session);
    const char *reason = take_reason();
    if (verdict == X509_V_OK) {
        error_set(err, EPROTO, "TLS failed: %s", reason);
        error_remedy(err, "check that the other end speaks TLS 1.2 or later");
    } else {
        error_set(err, EKEYREJECTED, "its certificate was refused: %s",
                  X509_verify_cert_error_string(verdict));
        error_remedy(err, "use a name or address that is in the certificate, and trust whoever signed it");
    }
}
