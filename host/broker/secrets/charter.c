#include "host/broker/secrets/charter.h"

#include "host/notary/terms.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <sys/stat.h>

#define MAX_ROWS 1024 /* secrets, and headers */
#define MAX_BINDINGS 4096
#define MAX_VALUE_BYTES (64 * KIB)
#define MAX_AUTHORITY_BYTES MIB

struct columns {
    const char *secret_names[MAX_ROWS + 1], *secret_values[MAX_ROWS + 1], *secret_hosts[MAX_ROWS + 1];
    const char *header_hosts[MAX_ROWS + 1], *header_names[MAX_ROWS + 1], *header_values[MAX_ROWS + 1];
};

static void columns_free(struct columns **columns) {
    for (size_t row = 0; *columns && (*columns)->secret_hosts[row]; row++)
        free((char *)(*columns)->secret_hosts[row]);
    free(*columns);
}

/* ---- Checks ---- */

static int check_length(const char *what, const char *name, const char *value, struct error *err) {
    if (!value) return error_set(err, EINVAL, "the %s %s has no value", what, name);
    if (strlen(value) <= MAX_VALUE_BYTES) return 0;
    return error_set(err, E2BIG, "the %s %s is over %llu KiB", what, name, MAX_VALUE_BYTES / KIB);
}

static int check_one_line(const char *what, const char *name, const char *value, struct error *err) {
    if (!strpbrk(value, "\r\n")) return 0;
    error_format(err, EINVAL, "the %s %s has a line break, which no header may hold", what, name);
    return error_remedy(err, "take it out; a secret of several lines can be leased");
}

/* A name that is refused is not shown, as it may be a value in the wrong place. */
int check_secret(const char *name, const char *value, struct error *err) {
    if (is_secret_name(name)) return check_length("secret", name, value, err);
    error_format(err, EINVAL, "a secret's name is not well formed");
    return error_remedy(err, "use 1 to 128 letters, digits and _.-");
}

static int check_header(const struct kiln_header *header, const struct terms *terms, struct error *err) {
    if (!header->name || !is_header_name(header->name)) {
        error_format(err, EINVAL, "the name of a header for %.100s is not well formed", header->host);
        return error_remedy(err, "give it without a colon or spaces, as in X-Api-Key");
    }
    if (is_framing_header(header->name))
        return error_set(err, EINVAL, "the header %s belongs to the request, and cannot be set",
                         header->name);
    if (check_length("header", header->name, header->value, err) < 0 ||
        check_one_line("header", header->name, header->value, err) < 0)
        return -1;
    struct placeholder found;
    for (const char *rest = header->value; placeholder_find(rest, &found); rest = found.end)
        if (terms_find_secret(terms, &found) < 0)
            return error_set(err, ENOENT, "the header %s needs the secret %.*s, which was not given",
                             header->name, (int)MIN(found.name_len, 128), found.name);
    return 0;
}

/* ---- Rows ---- */

static int bind_host(struct charter *charter, const char *host, struct error *err) {
    struct binding binding;
    if (charter->bindings.len == MAX_BINDINGS * sizeof binding)
        return error_set(err, E2BIG, "a sandbox's secrets and headers may name %d hosts", MAX_BINDINGS);
    if (binding_parse(&binding, host, strlen(host), err) < 0) return -1;
    return buffer_append(&charter->bindings, &binding, sizeof binding) < 0 ? error_no_memory(err) : 0;
}

static const char *bind_hosts(struct charter *charter, const char *const *hosts, struct error *err) {
    size_t size = 1;
    for (const char *const *host = hosts; host && *host; size += strlen(*host++) + 1)
        if (bind_host(charter, *host, err) < 0) return NULL;
    char *joined = calloc(1, size), *end = joined;
    for (; joined && hosts && *hosts; hosts++) end = stpcpy(stpcpy(end, *hosts), " ");
    if (!joined) *err = NO_MEMORY;
    return joined;
}

static int add_secrets(struct charter *charter, struct columns *columns, const struct kiln_secret *secret,
                       struct error *err) {
    for (size_t row = 0; secret && secret->name; row++, secret++) {
        if (row == MAX_ROWS) return error_set(err, E2BIG, "a sandbox may have %d secrets", MAX_ROWS);
        if (check_secret(secret->name, secret->value, err) < 0 ||
            check_one_line("secret", secret->name, secret->value, err) < 0)
            return -1;
        for (size_t earlier = 0; earlier < row; earlier++)
            if (strcmp(columns->secret_names[earlier], secret->name) == 0)
                return error_set(err, EINVAL, "the secret %s is given twice", secret->name);
        columns->secret_names[row] = secret->name;
        columns->secret_values[row] = secret->value;
        if (!(columns->secret_hosts[row] = bind_hosts(charter, secret->hosts, err)))
            return error_wrap(err, "the secret %s", secret->name);
    }
    return 0;
}

static int add_headers(struct charter *charter, struct columns *columns, const struct kiln_header *header,
                       struct error *err) {
    const struct terms secrets = {.secret_names = columns->secret_names};
    for (size_t row = 0; header && header->host; row++, header++) {
        if (row == MAX_ROWS) return error_set(err, E2BIG, "a sandbox may have %d headers", MAX_ROWS);
        if (bind_host(charter, header->host, err) < 0 || check_header(header, &secrets, err) < 0) return -1;
        columns->header_hosts[row] = header->host;
        columns->header_names[row] = header->name;
        columns->header_values[row] = header->value;
    }
    return 0;
}

/* ---- The whole ---- */

/* Only a regular file, so that this cannot wait. */
static int read_authority(const char *path, struct buffer *pem, struct error *err) {
    static const char opening[] = "CERTIFICATE-----";
    struct stat status;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "read the authority %s", path);
    bool fits = S_ISREG(status.st_mode) && (uint64_t)status.st_size <= MAX_AUTHORITY_BYTES;
    if (fits && buffer_read(pem, fd, (size_t)status.st_size) < 0)
        return error_errno(err, "read the authority %s", path);
    if (pem->len && memmem(pem->memory, pem->len, opening, strlen(opening))) return 0;
    error_format(err, EINVAL, "%s cannot serve as an authority", path);
    return error_remedy(err, "name a PEM file of certificates, of at most %llu MiB",
                        MAX_AUTHORITY_BYTES / MIB);
}

int charter_write(struct charter *charter, const struct kiln_secrets_options *options, struct error *err) {
    AUTO(columns_free) struct columns *columns = calloc(1, sizeof *columns);
    AUTO(buffer_free) struct buffer trusted = {0};
    if (!columns) return error_no_memory(err);
    if (add_secrets(charter, columns, options->secrets, err) < 0 ||
        add_headers(charter, columns, options->headers, err) < 0 ||
        (options->authority && options->authority[0] &&
         read_authority(options->authority, &trusted, err) < 0))
        return -1;
    struct terms terms = {columns->secret_names, columns->secret_values, columns->secret_hosts,
                          columns->header_hosts, columns->header_names,  columns->header_values,
                          options->seed,         buffer_bytes(&trusted)};
    return frame_write(&charter->terms, &note_vocabulary, &(struct note){NOTE_TERMS, .terms = terms}, err) < 0
               ? error_wrap(err, "the secrets")
               : 0;
}

bool charter_covers(const struct charter *charter, const char *name, uint16_t port) {
    const struct binding *bindings = (const struct binding *)charter->bindings.memory;
    for (size_t i = 0; i < charter->bindings.len / sizeof *bindings; i++)
        if (binding_names(&bindings[i], name, port)) return true;
    return false;
}

void charter_free(struct charter *charter) {
    if (charter->terms.memory) explicit_bzero(charter->terms.memory, charter->terms.capacity);
    buffer_free(&charter->terms);
    buffer_free(&charter->bindings);
}
