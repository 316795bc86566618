#include "host/cli/operator/trust.h"

#include "host/cli/home.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include <openssl/pem.h>
#include <string.h>

static void close_text(BIO **text) {
    BIO_free(*text);
}

/* Returns the certificates in a file, without any key that it holds too; empty if there are none. */
static char *read_certificates(const char *path) {
    AUTO(close_text) BIO *file = BIO_new_file(path, "re");
    AUTO(close_text) BIO *text = BIO_new(BIO_s_mem());
    if (!text) return NULL;
    for (X509 *certificate; file && (certificate = PEM_read_bio_X509(file, NULL, NULL, NULL));) {
        PEM_write_bio_X509(text, certificate);
        X509_free(certificate);
    }
    char *start;
    long len = BIO_get_mem_data(text, &start);
    return strndup(len ? start : "", (size_t)len);
}

static int write_bundle(char bundle[static PATH_MAX], const char *name, const char *text, struct error *err) {
    char home[PATH_MAX];
    if (home_find(home, err) < 0 || home_file_path(bundle, home, name, err) < 0) return -1;
    AUTO_CLOSE int lock = home_file_lock(home, err);
    return lock < 0 ? -1 : home_file_replace(home, name, text, err);
}

int trust_extend(char bundle[static PATH_MAX], const char *trusted, const char *certificate, const char *name,
                 struct error *err) {
    if (!trusted || !trusted[0]) trusted = X509_get_default_cert_file();
    AUTO_FREE char *known = read_certificates(trusted);
    AUTO_FREE char *own = read_certificates(certificate);
    AUTO_FREE char *both = NULL;
    if (!known || !own || asprintf(&both, "%s%s", known, own) < 0) return error_no_memory(err);
    if (!own[0]) return error_set(err, EINVAL, "no PEM certificate can be read from %s", certificate);
    if (!strstr(known, own)) return write_bundle(bundle, name, both, err);
    snprintf(bundle, PATH_MAX, "%s", trusted);
    return 0;
}
