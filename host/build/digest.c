#include "host/build/digest.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <openssl/evp.h>
#include <string.h>

/* A digest that left something out would pass one thing off as another, so a failure ends the program. */
static void insist(bool has_worked) {
    if (has_worked) return;
    fputs("kiln-build: OpenSSL could not compute a digest\n", stderr);
    exit(EXIT_FAILURE);
}

void digester_add(struct digester *digester, const void *data, size_t len) {
    if (!digester->context)
        insist((digester->context = EVP_MD_CTX_new()) && EVP_DigestInit(digester->context, EVP_sha256()));
    insist(EVP_DigestUpdate(digester->context, data, len));
}

void digester_free(struct digester *digester) {
    EVP_MD_CTX_free(TAKE(digester->context));
}

struct digest digester_finish(struct digester *digester) {
    uint8_t bytes[DIGEST_DIGITS / 2];
    struct digest digest;
    digester_add(digester, "", 0);
    insist(EVP_DigestFinal(digester->context, bytes, NULL));
    digester_free(digester);
    text_hex(digest.hex, bytes, sizeof bytes);
    return digest;
}

static int add_json(const char *text, size_t len, void *digester) {
    digester_add(digester, text, len);
    return 0;
}

struct digest digest_of_json(json_t *value) {
    struct digester digester = {0};
    insist(json_dump_callback(value, add_json, &digester, JSON_SORT_KEYS) == 0);
    json_decref(value);
    return digester_finish(&digester);
}

int digest_of_file(int fd, struct digest *digest, struct error *err) {
    static uint8_t piece[256 * KIB];
    struct digester digester = {0};
    ssize_t got;
    for (off_t at = 0; (got = pread(fd, piece, sizeof piece, at)) > 0; at += got)
        digester_add(&digester, piece, (size_t)got);
    *digest = digester_finish(&digester);
    return got < 0 ? error_errno(err, "read a file of the build") : 0;
}

int digest_parse(struct digest *digest, const char *text, struct error *err) {
    const char *hex = text && text_starts_with(text, DIGEST_PREFIX) ? text + strlen(DIGEST_PREFIX) : "";
    if (strspn(hex, "0123456789abcdef") != DIGEST_DIGITS || hex[DIGEST_DIGITS])
        return error_set(err, EINVAL, "\"%.140s\" is not " DIGEST_PREFIX " and %d digits",
                         OR_DEFAULT(text, ""), DIGEST_DIGITS);
    memcpy(digest->hex, hex, sizeof digest->hex);
    return 0;
}

int digest_check(int fd, const struct digest *expected, const char *name, struct error *err) {
    struct digest found;
    if (digest_of_file(fd, &found, err) < 0) return -1;
    if (strcmp(found.hex, expected->hex) == 0) return 0;
    return error_set(err, EBADMSG, "%s is damaged or has changed: its digest is %s, and should be %s", name,
                     found.hex, expected->hex);
}
