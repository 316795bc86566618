#include "host/notary/authority.h"

#include "protocol/base/cleanup.h"
#include "protocol/trust.h"
#include <openssl/core_names.h>
#include <openssl/hmac.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdbool.h>
#include <string.h>

#define CURVE "P-256"
#define POINT_BYTES 65
#define SECONDS_A_DAY 86400L
#define LEAF_DAYS 30

/* A sandbox can lie paused for years, and its programs go on trusting what they have loaded. */
#define FIRST_DAY "20200101000000Z"
#define LAST_DAY "99991231235959Z"

/* Declares AUTO(release_TYPE). */
#define RELEASER(type, release)                 \
    static void release_##type(type **object) { \
        release(*object);                       \
    }

RELEASER(BIGNUM, BN_clear_free)
RELEASER(BIO, BIO_free)
RELEASER(EC_GROUP, EC_GROUP_free)
RELEASER(EC_POINT, EC_POINT_free)
RELEASER(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
RELEASER(OSSL_PARAM, OSSL_PARAM_free)
RELEASER(OSSL_PARAM_BLD, OSSL_PARAM_BLD_free)
RELEASER(X509, X509_free)
RELEASER(X509_EXTENSION, X509_EXTENSION_free)

/* ---- Its key ---- */

static bool derive(const char *seed, const char *purpose, uint8_t digest[static SHA256_DIGEST_LENGTH]) {
    return HMAC(EVP_sha256(), seed, (int)strlen(seed), (const uint8_t *)purpose, strlen(purpose), digest,
                NULL);
}

static bool find_public_point(const BIGNUM *scalar, uint8_t bytes[static POINT_BYTES]) {
    AUTO(release_EC_GROUP) EC_GROUP *group = EC_GROUP_new_by_curve_name(EC_curve_nist2nid(CURVE));
    AUTO(release_EC_POINT) EC_POINT *point = group ? EC_POINT_new(group) : NULL;
    return point && EC_POINT_mul(group, point, scalar, NULL, NULL, NULL) &&
           EC_POINT_point2oct(group, point, POINT_CONVERSION_UNCOMPRESSED, bytes, POINT_BYTES, NULL);
}

static EVP_PKEY *derive_key(const char *seed) {
    uint8_t digest[SHA256_DIGEST_LENGTH], point[POINT_BYTES];
    if (!derive(seed, "kiln authority key 1", digest)) return NULL;
    digest[0] &= 0x7f; /* which puts it below the curve's order */
    AUTO(release_BIGNUM) BIGNUM *scalar = BN_bin2bn(digest, sizeof digest, NULL);
    AUTO(release_OSSL_PARAM_BLD) OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    if (!scalar || !builder || !find_public_point(scalar, point) ||
        !OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, CURVE, 0) ||
        !OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, scalar) ||
        !OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof point))
        return NULL;

    AUTO(release_OSSL_PARAM) OSSL_PARAM *parts = OSSL_PARAM_BLD_to_param(builder);
    AUTO(release_EVP_PKEY_CTX) EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    EVP_PKEY *key = NULL;
    if (parts && context && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_KEYPAIR, parts);
    return key;
}

/* ---- Certificates. Strict verifiers, such as Python 3.13's, want each of these extensions. ---- */

struct extension {
    int id;
    const char *value;
};

static X509 *draft(EVP_PKEY *key, const char *common_name) {
    AUTO(release_X509) X509 *made = X509_new();
    uint64_t serial;
    if (!made || RAND_bytes((uint8_t *)&serial, sizeof serial) != 1 ||
        !X509_set_version(made, X509_VERSION_3) ||
        !ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) || !X509_set_pubkey(made, key) ||
        !X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                    (const uint8_t *)common_name, -1, -1, 0))
        return NULL;
    return TAKE(made);
}

static bool sign(X509 *made, const struct extension *extensions, X509 *issuer, EVP_PKEY *issuers_key) {
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, made, NULL, NULL, 0);
    if (!X509_set_issuer_name(made, X509_get_subject_name(issuer))) return false;
    for (; extensions->id; extensions++) {
        AUTO(release_X509_EXTENSION)
        X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, extensions->id, extensions->value);
        if (!extension || !X509_add_ext(made, extension, -1)) return false;
    }
    return X509_sign(made, issuers_key, EVP_sha256());
}

/* Each has a name of its own, as a copy of a sandbox knows its source's too. */
static X509 *certify_itself(EVP_PKEY *key, const char *seed) {
    static const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                                  {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                                  {NID_subject_key_identifier, "hash"},
                                                  {0}};
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char tag[17], name[64];
    if (!derive(seed, "kiln authority name 1", digest) ||
        !OPENSSL_buf2hexstr_ex(tag, sizeof tag, NULL, digest, sizeof tag / 2, '\0'))
        return NULL;
    snprintf(name, sizeof name, "kiln sandbox %s", tag);
    AUTO(release_X509) X509 *made = draft(key, name);
    if (!made || !ASN1_TIME_set_string_X509(X509_getm_notBefore(made), FIRST_DAY) ||
        !ASN1_TIME_set_string_X509(X509_getm_notAfter(made), LAST_DAY) || !sign(made, extensions, made, key))
        return NULL;
    return TAKE(made);
}

int authority_derive(struct authority *authority, const char *seed, struct error *err) {
    authority->key = derive_key(seed);
    authority->leaf_key = EVP_EC_gen(CURVE);
    authority->certificate = authority->key ? certify_itself(authority->key, seed) : NULL;
    if (authority->leaf_key && authority->certificate) return 0;
    return error_set(err, EIO, "OpenSSL could not make a certificate authority on the curve " CURVE);
}

char *authority_describe(const struct authority *authority) {
    AUTO(release_BIO) BIO *text = BIO_new(BIO_s_mem());
    char *start;
    if (!text || BIO_printf(text, TRUST_MARK "%08lx\n", X509_subject_name_hash(authority->certificate)) < 0 ||
        !PEM_write_bio_X509(text, authority->certificate))
        return NULL;
    long len = BIO_get_mem_data(text, &start);
    return strndup(start, (size_t)len);
}

/* The host's name is not the common name too, as that holds only 64 bytes. */
X509 *authority_issue(const struct authority *authority, const char *name) {
    AUTO_FREE char *alternative = NULL;
    if (asprintf(&alternative, "DNS:%s", name) < 0) return NULL;
    const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:FALSE"},
                                           {NID_key_usage, "critical,digitalSignature"},
                                           {NID_ext_key_usage, "serverAuth"},
                                           {NID_subject_alt_name, alternative},
                                           {NID_subject_key_identifier, "hash"},
                                           {NID_authority_key_identifier, "keyid:always"},
                                           {0}};
    AUTO(release_X509) X509 *made = draft(authority->leaf_key, "kiln notary");
    if (!made || !X509_gmtime_adj(X509_getm_notBefore(made), -LEAF_DAYS * SECONDS_A_DAY) ||
        !X509_gmtime_adj(X509_getm_notAfter(made), LEAF_DAYS * SECONDS_A_DAY) ||
        !sign(made, extensions, authority->certificate, authority->key))
        return NULL;
    return TAKE(made);
}
