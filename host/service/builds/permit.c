/* Signs the leave to upload, which stands in for a key: E2B's clients send none with an archive. */
#include "host/service/builds/upload.h"

#include "host/service/builds/upload_store.h"
#include "host/store/values.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#define REMEDY "start the build again, which gets a new one"

int permit_sign(const struct yard *yard, struct permit permit, char signature[static SIGNATURE_BYTES + 1],
                struct error *err) {
    char terms[KEY_NAME_BYTES + MAX_HASH_BYTES + 32];
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (upload_check_hash(permit.hash, err) < 0 || keyring_check_name(permit.owner, err) < 0) return -1;
    text_format(terms, sizeof terms, "%s:%s:%" PRIu64, permit.owner, permit.hash, permit.expiry_s);
    if (!HMAC(EVP_sha256(), yard->signing_key, SIGNING_KEY_BYTES, (const uint8_t *)terms, strlen(terms),
              digest, NULL))
        return error_no_memory(err);
    text_hex(signature, digest, sizeof digest);
    return 0;
}

int permit_check(const struct yard *yard, struct permit permit, const char *signature, struct error *err) {
    char real[SIGNATURE_BYTES + 1];
    if (permit_sign(yard, permit, real, err) < 0 || strlen(signature) != SIGNATURE_BYTES ||
        CRYPTO_memcmp(signature, real, SIGNATURE_BYTES) != 0) {
        error_format(err, EACCES, "this upload URL is damaged, or is from before the server's restart");
        return error_remedy(err, REMEDY);
    }
    if (!keyring_has_owner(yard->service->keyring, permit.owner))
        return error_set(err, EACCES, "all keys of this upload's owner have been revoked");
    if (permit.expiry_s >= (uint64_t)time_now_ms() / 1000) return 0;
    error_format(err, EACCES, "this upload URL has expired");
    return error_remedy(err, REMEDY);
}
