#include "host/cluster/seal.h"

#include "host/http/tls.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <string.h>

#define KEY_PREFIX "kiln-cluster-1-"
#define NONCE_BYTES 12
#define TAG_BYTES 16
#define IDENTITY "kiln"

/* ---- The file ---- */

static int create(const char *home, struct error *err) {
    uint8_t random[SEAL_KEY_BYTES];
    char text[sizeof KEY_PREFIX + 2 * sizeof random];
    if (getentropy(random, sizeof random) < 0) return error_errno(err, "get random bytes");
    text_hex(stpcpy(text, KEY_PREFIX), random, sizeof random);
    return home_file_replace(home, CLUSTER_KEY_FILE, text, err);
}

/* It may have come by way of an editor. */
static bool parse(uint8_t key[static SEAL_KEY_BYTES], char *text) {
    char *digits = strcasestr(text, KEY_PREFIX);
    size_t len = 0;
    if (!digits) return false;
    digits += strlen(KEY_PREFIX);
    digits[strcspn(digits, " \t\r\n")] = '\0';
    return OPENSSL_hexstr2buf_ex(key, SEAL_KEY_BYTES, &len, digits, '\0') && len == SEAL_KEY_BYTES;
}

static bool derive(uint8_t out[static SEAL_KEY_BYTES], const uint8_t *key, const char *use) {
    return HMAC(EVP_sha256(), key, SEAL_KEY_BYTES, (const uint8_t *)use, strlen(use), out, NULL);
}

int seal_load(struct seal *seal, const char *home, bool may_create, struct error *err) {
    char path[PATH_MAX], text[512];
    uint8_t key[SEAL_KEY_BYTES], token[SEAL_KEY_BYTES];
    if (home_file_path(path, home, CLUSTER_KEY_FILE, err) < 0 ||
        (may_create && access(path, F_OK) < 0 && create(home, err) < 0))
        return -1;
    if (read_text_at(AT_FDCWD, path, text, sizeof text) < 0) return error_errno(err, "read %s", path);
    if (!parse(key, text)) {
        error_format(err, EINVAL, "%s does not hold a cluster's key", path);
        return error_remedy(err, "copy that file from another node, or for a new cluster remove it");
    }
    if (!derive(seal->values_key, key, "values") || !derive(seal->peers_key, key, "peers") ||
        !derive(token, key, "operator"))
        return error_no_memory(err);
    text_hex(seal->operator_token, token, SEAL_KEY_BYTES);
    return 0;
}

bool seal_is_operators(const struct seal *seal, const char *token) {
    size_t len = strlen(seal->operator_token);
    return token && strlen(token) == len && CRYPTO_memcmp(token, seal->operator_token, len) == 0;
}

/* ---- Values: a nonce, the tag, and then JSON under AES-256-GCM ---- */

static void free_cipher(EVP_CIPHER_CTX **cipher) {
    EVP_CIPHER_CTX_free(*cipher);
}

static bool run_cipher(const struct seal *seal, const char *name, bool seals, uint8_t *head, struct bytes in,
                       uint8_t *out) {
    AUTO(free_cipher) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t *tag = head + NONCE_BYTES;
    int len;
    return cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, seal->values_key, head, seals) &&
           EVP_CipherUpdate(cipher, NULL, &len, (const uint8_t *)name, (int)strlen(name)) &&
           EVP_CipherUpdate(cipher, out, &len, in.data, (int)in.len) &&
           (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag)) &&
           EVP_CipherFinal_ex(cipher, out + len, &len) &&
           (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
}

int seal_close(const struct seal *seal, const char *name, const json_t *value, struct buffer *sealed) {
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    struct bytes plain = {(const uint8_t *)text, text ? strlen(text) : 0};
    uint8_t *head = text ? buffer_reserve(sealed, NONCE_BYTES + TAG_BYTES + plain.len) : NULL;
    if (!head || !RAND_bytes(head, NONCE_BYTES) ||
        !run_cipher(seal, name, true, head, plain, head + NONCE_BYTES + TAG_BYTES))
        return -1;
    sealed->len += NONCE_BYTES + TAG_BYTES + plain.len;
    return 0;
}

json_t *seal_open(const struct seal *seal, const char *name, struct bytes sealed) {
    uint8_t head[NONCE_BYTES + TAG_BYTES];
    if (sealed.len <= sizeof head) return NULL;
    memcpy(head, sealed.data, sizeof head);
    struct bytes rest = {sealed.data + sizeof head, sealed.len - sizeof head};
    AUTO_FREE uint8_t *text = malloc(rest.len);
    return text && run_cipher(seal, name, false, head, rest, text)
               ? json_loadb((const char *)text, rest.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
               : NULL;
}

/* ---- TLS 1.3 with a pre-shared key, and fresh keys for each connection ---- */

static unsigned give_key(SSL *session, const char *identity, uint8_t *key, unsigned room) {
    const struct seal *seal = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    if (strcmp(identity, IDENTITY) != 0 || room < SEAL_KEY_BYTES) return 0;
    memcpy(key, seal->peers_key, SEAL_KEY_BYTES);
    return SEAL_KEY_BYTES;
}

static unsigned offer_key(SSL *session, const char *hint, char *identity, unsigned identity_room,
                          uint8_t *key, unsigned room) {
    (void)hint;
    snprintf(identity, identity_room, IDENTITY);
    return give_key(session, identity, key, room);
}

/* A server has no certificate to show, and a client trusts none, so only the key completes a handshake. */
SSL_CTX *seal_make_tls(const struct seal *seal) {
    SSL_CTX *context = tls_make_context(TLS_method());
    if (!context) return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set1_groups_list(context, "X25519");
    SSL_CTX_set_app_data(context, (void *)seal);
    SSL_CTX_set_psk_server_callback(context, give_key);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    return context;
}
