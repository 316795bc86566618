/* The worker that makes the guest trust its sandbox's certificate authority, in place of any earlier one.
 *
 * It changes the disk, as update-ca-certificates would, but in milliseconds. Files mounted over the image's
 * would make an upgrade of the package fail. */
#include "protocol/trust.h"

#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/tree/draft.h"
#include <fcntl.h>
#include <sys/stat.h>

#define MAX_FILE_BYTES (16 * MIB)
#define LAST_LINE "-----END CERTIFICATE-----\n"

#define SOURCE_OF_BUNDLE "/usr/local/share/ca-certificates/kiln-sandbox.crt"
#define PYTHONS_FOLDER "/usr/local/lib"
#define SUDO_FOLDER "/etc/sudoers.d"

/* Ends the text with a NUL. */
static char *read_whole(int fd, struct buffer *text) {
    ssize_t got;
    while ((got = buffer_read(text, fd, 256 * KIB)) > 0 && text->len <= MAX_FILE_BYTES) continue;
    if (got > 0) errno = EFBIG;
    return got == 0 && buffer_append(text, "", 1) == 0 ? (char *)text->memory : NULL;
}

/* Programs that are running may read it at any moment. */
static int replace_file(const char *path, mode_t mode, const char *const *texts, struct error *err) {
    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *folder = strndup(path, (size_t)(name - path));
    AUTO_CLOSE int folder_fd = folder && make_folders(folder, 0755) == 0 ? open(folder, O_PATH) : -1;
    AUTO(draft_discard) struct draft draft = NO_DRAFT;
    int status = folder_fd < 0 ? -1 : draft_file(&draft, folder_fd);
    for (; status == 0 && *texts; texts++) status = write_all(draft.fd, *texts, strlen(*texts));
    if (status == 0) status = draft_commit(&draft, name, mode, (struct timespec){.tv_nsec = UTIME_NOW});
    return status < 0 ? error_errno(err, "write %s", path) : 0;
}

#define REPLACE_FILE(path, mode, err, ...) \
    replace_file(path, mode, (const char *const[]){__VA_ARGS__, NULL}, err)

/* ---- Bundles. One that is not there is left so. ---- */

static int add_to_bundle(const char *path, const char *certificate, struct error *err) {
    char real[PATH_MAX];
    AUTO_CLOSE int fd = realpath(path, real) ? open(real, O_RDONLY | O_NONBLOCK) : -1;
    if (fd < 0) return 0;
    AUTO(buffer_free) struct buffer memory = {0};
    char *text = read_whole(fd, &memory);
    if (!text) return error_errno(err, "read %s", real);

    char *earlier = strstr(text, TRUST_MARK), *end = earlier ? strstr(earlier, LAST_LINE) : NULL;
    if (end && strncmp(earlier, certificate, strlen(TRUST_MARK) + TRUST_HASH_DIGITS) == 0) return 0;
    if (end) memmove(earlier, end + strlen(LAST_LINE), strlen(end + strlen(LAST_LINE)) + 1);
    bool lacks_newline = text[0] && text[strlen(text) - 1] != '\n';
    return REPLACE_FILE(real, 0644, err, text, lacks_newline ? "\n" : "", certificate);
}

/* Other systems than Debian's have other names for it, and some images have none. */
static int make_system_bundle(struct error *err) {
    static const char *const others[] = {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                         "/etc/ssl/cert.pem"};
    if (access(TRUST_BUNDLE, F_OK) == 0) return 0;
    make_folders(TRUST_FOLDER, 0755);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (access(others[i], F_OK) == 0 && symlink(others[i], TRUST_BUNDLE) == 0) return 0;
    return REPLACE_FILE(TRUST_BUNDLE, 0644, err, "");
}

/* Code that names certifi's file itself heeds no variable. */
static int add_to_certifi(const char *certificate, struct error *err) {
    static const char *const sites[] = {"dist-packages", "site-packages"};
    AUTO_CLOSEDIR DIR *folder = opendir(PYTHONS_FOLDER);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        for (size_t i = 0; i < COUNT_OF(sites) && text_starts_with(entry->d_name, "python3"); i++) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, PYTHONS_FOLDER "/%s/%s/certifi/cacert.pem", entry->d_name, sites[i]);
            if (add_to_bundle(path, certificate, err) < 0) return -1;
        }
    }
    return 0;
}

/* ---- The rest ---- */

/* OpenSSL looks for this name whenever it meets an issuer that it has not loaded, so programs that began
 * earlier find it too. */
static int add_by_hash(const char *certificate, struct error *err) {
    char path[64];
    snprintf(path, sizeof path, TRUST_FOLDER "%.*s.0", TRUST_HASH_DIGITS, certificate + strlen(TRUST_MARK));
    return symlink(TRUST_CERTIFICATE, path) < 0 && errno != EEXIST ? error_errno(err, "make %s", path) : 0;
}

static int keep_settings_under_sudo(struct error *err) {
    static const char *const settings[] = {TRUST_SETTINGS};
    char names[128] = "", *end = names;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        end = mempcpy(stpcpy(end, i ? " " : ""), settings[i], strcspn(settings[i], "="));
    if (access(SUDO_FOLDER, F_OK) < 0) return 0;
    return REPLACE_FILE(SUDO_FOLDER "/kiln-authority", 0440, err, "Defaults env_keep += \"", names, "\"\n");
}

static bool is_certificate(const char *text) {
    return text_starts_with(text, TRUST_MARK) &&
           strspn(text + strlen(TRUST_MARK), "0123456789abcdef") == TRUST_HASH_DIGITS &&
           strstr(text, LAST_LINE);
}

/* A sandbox that is resumed or adopted has it already, and may have no room on its disk. */
static bool is_installed(const char *certificate) {
    char first_line[sizeof TRUST_MARK + TRUST_HASH_DIGITS];
    read_text_at(AT_FDCWD, TRUST_CERTIFICATE, first_line, sizeof first_line);
    return strncmp(first_line, certificate, sizeof first_line - 1) == 0;
}

int work_trust(struct work *work, struct error *err) {
    (void)work;
    AUTO(buffer_free) struct buffer input = {0};
    const char *certificate = read_whole(STDIN_FILENO, &input);
    if (!certificate || !is_certificate(certificate))
        return error_set(err, EINVAL, "no certificate was given");
    if (make_system_bundle(err) < 0 || add_to_bundle(TRUST_BUNDLE, certificate, err) < 0 ||
        add_to_certifi(certificate, err) < 0)
        return -1;
    if (is_installed(certificate)) return 0;
    if (keep_settings_under_sudo(err) < 0 || REPLACE_FILE(SOURCE_OF_BUNDLE, 0644, err, certificate) < 0 ||
        add_by_hash(certificate, err) < 0)
        return -1;
    return REPLACE_FILE(TRUST_CERTIFICATE, 0644, err, certificate);
}
