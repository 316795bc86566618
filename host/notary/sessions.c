#include "host/notary/sessions.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#define MAX_BUNDLE_BYTES (16 * MIB)

static const uint8_t PROTOCOLS[] = {8, 'h', 't', 't', 'p', '/', '1', '.', '1'};

/* ---- Whom to trust ---- */

static void read_bundle(struct buffer *out) {
    const char *const paths[] = {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt"};
    for (size_t i = 0; i < COUNT_OF(paths) && out->len == 0; i++) {
        AUTO_CLOSE int fd = open(paths[i], O_RDONLY | O_CLOEXEC);
        while (fd >= 0 && out->len < MAX_BUNDLE_BYTES && buffer_read(out, fd, 256 * KIB) > 0) continue;
    }
}

static int trust(SSL_CTX *context, struct bytes pem, struct error *err) {
    if (pem.len == 0) return 0;
    BIO *text = BIO_new_mem_buf(pem.data, (int)pem.len);
    int count = 0;
    for (X509 *next; text && (next = PEM_read_bio_X509_AUX(text, NULL, NULL, "")); X509_free(next))
        count += X509_STORE_add_cert(SSL_CTX_get_cert_store(context), next);
    BIO_free(text);
    if (count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) return 0;
    return error_set(err, EINVAL, "certificate %d in the authority's file is damaged", count + 1);
}

/* ---- Setting up ---- */

static int on_protocols(SSL *session, const uint8_t **chosen, uint8_t *chosen_len, const uint8_t *offered,
                        unsigned offered_len, void *data) {
    (void)session, (void)data;
    int result = SSL_select_next_proto((uint8_t **)chosen, chosen_len, PROTOCOLS, sizeof PROTOCOLS, offered,
                                       offered_len);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_server_name(SSL *session, int *alert, void *data) {
    (void)data;
    const char *name = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
    if (!name || place_is_named(SSL_get_app_data(session), name, strlen(name))) return SSL_TLSEXT_ERR_OK;
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *make_context(const SSL_METHOD *method) {
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context) return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_read_ahead(context, true);
    return context;
}

int sessions_open(struct sessions *sessions, struct error *err) {
    SSL_CTX *guest = sessions->towards_guest = make_context(TLS_server_method());
    SSL_CTX *server = sessions->towards_server = make_context(TLS_client_method());
    if (!guest || !server || RAND_status() != 1 ||
        SSL_CTX_set_alpn_protos(server, PROTOCOLS, sizeof PROTOCOLS))
        return error_set(err, EIO, "OpenSSL could not be set up");
    SSL_CTX_set_alpn_select_cb(guest, on_protocols, NULL);
    SSL_CTX_set_tlsext_servername_callback(guest, on_server_name);
    SSL_CTX_set_verify(server, SSL_VERIFY_PEER, NULL);
    /* The caller's file may hold just the server's own certificate, without whoever signed it. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(server), X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(server), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    read_bundle(&sessions->unparsed);
    tzset(); /* or the first certificate's dates would look for the time zone's file */
    return 0;
}

int sessions_take_terms(struct sessions *sessions, const struct terms *terms, struct error *err) {
    if (trust(sessions->towards_server, terms->trusted, err) < 0) return -1;
    return authority_derive(&sessions->authority, terms->seed, err);
}

/* ---- Sessions ---- */

/* Unlike a socket's BIO, a descriptor's only reads and writes. */
static SSL *make_session(SSL_CTX *context, int fd) {
    SSL *session = SSL_new(context);
    BIO *wire = session ? BIO_new_fd(fd, BIO_NOCLOSE) : NULL;
    if (!wire) {
        SSL_free(session);
        return NULL;
    }
    SSL_set_bio(session, wire, wire);
    return session;
}

SSL *session_with_guest(struct sessions *sessions, int fd, const struct place *place) {
    SSL *session = make_session(sessions->towards_guest, fd);
    X509 *leaf = authority_issue(&sessions->authority, place->name);
    if (session && leaf && SSL_set_app_data(session, (void *)place) &&
        SSL_use_cert_and_key(session, leaf, sessions->authority.leaf_key, NULL, true))
        SSL_set_accept_state(session);
    else
        SSL_free(TAKE(session));
    X509_free(leaf);
    return session;
}

SSL *session_with_server(struct sessions *sessions, int fd, const struct place *place) {
    /* This takes many times as long as all the rest of a start, which the sandbox's first job waits for. */
    trust(sessions->towards_server, buffer_bytes(&sessions->unparsed), &(struct error){0});
    buffer_free(&sessions->unparsed);

    SSL *session = make_session(sessions->towards_server, fd);
    if (session && SSL_set1_host(session, place->name) && SSL_set_tlsext_host_name(session, place->name))
        SSL_set_connect_state(session);
    else
        SSL_free(TAKE(session));
    return session;
}
