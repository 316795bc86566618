#include "host/build/oci/login.h"

#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

int login_explain_refusal(struct error *err) {
    error_format(err, EPERM, "the registry has no such image, or wants another login for it");
    return error_remedy(err, "check the name, and give the registry's user and password");
}

/* Docker keeps a login under a host or its API's URL, and Podman also under a part of a repository's name.
 * Returns 0 if the key is for something else, and more the more closely it fits. */
static size_t fit_of(const char *key, const struct reference *reference) {
    const char *host = strstr(key, "://") ? strstr(key, "://") + strlen("://") : key;
    if (text_starts_with(host, "index." DEFAULT_REGISTRY)) host += strlen("index.");
    const char *path = strchrnul(host, '/');
    if ((size_t)(path - host) != strlen(reference->registry) || !text_starts_with(host, reference->registry))
        return 0;
    path += *path == '/';
    size_t len = strlen(path);
    if (len == 0 || strstr(key, "://") || path[len - 1] == '/' || strcmp(path, "v1") == 0 ||
        strcmp(path, "v2") == 0)
        return 1;
    return text_starts_with(reference->repository, path) && strchr("/", reference->repository[len]) ? 1 + len
                                                                                                    : 0;
}

static const char *find_in_file(const json_t *file, const struct reference *reference) {
    const char *key, *best = NULL;
    size_t best_fit = 0;
    json_t *entry;
    json_object_foreach(json_object_get(file, "auths"), key, entry) {
        size_t fit = fit_of(key, reference);
        if (fit <= best_fit || !text_at(entry, "auth")[0]) continue;
        best = text_at(entry, "auth");
        best_fit = fit;
    }
    return best;
}

/* Leaves the buffer empty if there is no login. */
static int write_basic(struct buffer *out, const struct build *build, const struct reference *reference,
                       struct error *err) {
    const char *login = text_or_null(build->task, "login"), *path = text_or_null(build->task, "login_file");
    AUTO_CLOSE int fd = path && !login ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    json_auto_t *file = fd < 0 ? NULL : object_in_file(fd, path, err);
    const char *encoded = find_in_file(file, reference);
    if (fd >= 0 && !file) return -1;
    if (!login && !encoded) return 0;
    if (buffer_append(out, "Basic ", strlen("Basic ")) < 0 ||
        (login ? base64_encode(out, (struct bytes){(const uint8_t *)login, strlen(login)})
               : buffer_append(out, encoded, strlen(encoded))) < 0 ||
        buffer_append(out, "", 1) < 0)
        return error_no_memory(err);
    return 0;
}

/* Of name="value". Returns NULL when out of memory. */
static char *parameter_of(const char *challenge, const char *name) {
    for (const char *at = challenge; (at = strcasestr(at + 1, name));) {
        const char *value = at + strlen(name);
        if (strchr(" ,", at[-1]) && *value++ == '=')
            return *value == '"' ? strndup(value + 1, strcspn(value + 1, "\""))
                                 : strndup(value, strcspn(value, ", "));
    }
    return strdup("");
}

static int write_token_url(struct buffer *url, const char *challenge, const struct reference *reference) {
    AUTO_FREE char *realm = parameter_of(challenge, "realm"), *service = parameter_of(challenge, "service");
    char scope[sizeof reference->repository + 32];
    snprintf(scope, sizeof scope, "&scope=repository:%s:pull", reference->repository);
    return !realm || !service || buffer_append(url, realm, strlen(realm)) < 0 ||
                   buffer_append(url, strchr(realm, '?') ? "&service=" : "?service=", strlen("?service=")) <
                       0 ||
                   percent_encode(url, service) < 0
               ? -1
               : buffer_append(url, scope, strlen(scope) + 1);
}

static int ask_for_token(struct build *build, struct download *request, bool needs_tls, char **answer,
                         struct error *err) {
    if (needs_tls && strncasecmp(request->url, "https://", strlen("https://")) != 0)
        return error_set(err, EPROTO, "the registry wants a login without TLS");
    if (download(build, request, err) < 0) return -1;
    if (request->status != 200) return login_explain_refusal(err);
    json_auto_t *reply = object_in_file(request->fd, "the registry's token", err);
    if (!reply) return -1;
    const char *token = OR_DEFAULT(text_or_null(reply, "token"), text_at(reply, "access_token"));
    if (!token[0] || token[strcspn(token, "\r\n")])
        return error_set(err, EBADMSG, "the registry gave no token");
    return asprintf(answer, "Bearer %s", token) < 0 ? error_no_memory(err) : 0;
}

static int answer(struct build *build, const struct reference *reference, const struct download *refused,
                  char **header, struct error *err) {
    AUTO(buffer_free) struct buffer basic = {0}, url = {0};
    if (write_basic(&basic, build, reference, err) < 0) return -1;
    if (strncasecmp(refused->challenge, "Bearer ", strlen("Bearer ")) != 0) {
        if (!basic.len) return login_explain_refusal(err);
        return (*header = strdup((const char *)basic.memory)) ? 0 : error_no_memory(err);
    }
    AUTO_CLOSE int fd = memfd_create("kiln-token", MFD_CLOEXEC);
    if (fd < 0 || write_token_url(&url, refused->challenge, reference) < 0) return error_no_memory(err);
    struct download request = {(const char *)url.memory, .authorization = (const char *)basic.memory,
                               .obeys_rules = refused->obeys_rules, .max_bytes = MIB, .fd = fd};
    return ask_for_token(build, &request, text_starts_with(refused->url, "https:"), header, err);
}

char *login_answer(struct build *build, const struct reference *reference, const struct download *refused,
                   struct error *err) {
    char *header = NULL;
    return answer(build, reference, refused, &header, err) < 0 ? NULL : header;
}
