#include "host/disk/volume.h"

#include "host/disk/document.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>

#define FORMAT 1
#define DOCUMENT "volume.json"
#define OWNER_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._@-"

int volume_check_owner(const char *owner, struct error *err) {
    if (owner[0] && strlen(owner) <= MAX_OWNER_BYTES && !owner[strspn(owner, OWNER_CHARACTERS)]) return 0;
    error_format(err, EINVAL, "\"%.100s\" cannot name the owner of a volume", owner);
    return error_remedy(err, "use up to %d letters, digits, '.', '_', '@' and '-'", MAX_OWNER_BYTES);
}

int volume_locate(struct volume *volume, const char *shelf, const char *name, const char *owner,
                  struct error *err) {
    *volume = (struct volume){0};
    if (!is_plain_name(name)) {
        error_format(err, EINVAL, "\"%.200s\" is not a volume name", name);
        return error_remedy(err,
                            "use up to %d letters, digits, '.', '_' and '-', with a letter or digit first",
                            MAX_NAME_BYTES);
    }
    if (volume_check_owner(owner, err) < 0) return -1;
    snprintf(volume->name, sizeof volume->name, "%s", name);
    snprintf(volume->owner, sizeof volume->owner, "%s", owner);
    if (text_format(volume->folder, sizeof volume->folder, "%s/%s@%s", shelf, name, owner) == 0) return 0;
    return error_errno(err, "%s", shelf);
}

bool volume_name_of(const char *folder_name, const char *owner, char name[static MAX_NAME_BYTES + 1]) {
    const char *at = strchr(folder_name, '@');
    return at && strcmp(at + 1, owner) == 0 &&
           text_format(name, MAX_NAME_BYTES + 1, "%.*s", (int)(at - folder_name), folder_name) == 0 &&
           is_plain_name(name);
}

int volume_path(const struct volume *volume, const char *file, char path[static PATH_MAX]) {
    return text_format(path, PATH_MAX, "%s/%s", volume->folder, file);
}

static int read_document(struct volume *volume, struct error *err) {
    char path[PATH_MAX];
    json_auto_t *document = NULL;
    const char *id, *secret;
    json_int_t created_s, size_bytes;
    if (volume_path(volume, DOCUMENT, path) < 0) return error_errno(err, "%s", volume->folder);
    if (document_load(&document, path, FORMAT, err) < 0) return -1;
    if (json_unpack(document, "{ss ss sI sI}", "id", &id, "secret", &secret, "created_s", &created_s,
                    "size_bytes", &size_bytes) < 0 ||
        strlen(id) != VOLUME_ID_LEN || strlen(secret) != VOLUME_SECRET_LEN || size_bytes <= 0)
        return error_set(err, EINVAL, "%s: a member is missing or of the wrong kind", path);
    memcpy(volume->id, id, sizeof volume->id);
    memcpy(volume->secret, secret, sizeof volume->secret);
    volume->created_s = created_s;
    volume->size_bytes = (uint64_t)size_bytes;
    return 0;
}

int volume_load(struct volume *volume, struct error *err) {
    if (read_document(volume, err) == 0) return 0;
    if (err->code != ENOENT && err->code != EINVAL) return -1;
    if (access(volume->folder, F_OK) == 0) {
        err->code = EBADMSG;
        return error_remedy(err, "mend that file, or bring the volume back from a backup");
    }
    error_format(err, ENOENT, "there is no volume \"%s\"", volume->name);
    return error_remedy(err, "check the name, or create it first, as with `kiln volume create %s`",
                        volume->name);
}

int volume_write_document(const struct volume *volume, int folder_fd, struct error *err) {
    json_auto_t *document =
        json_pack("{si ss ss sI sI}", "format", FORMAT, "id", volume->id, "secret", volume->secret,
                  "created_s", (json_int_t)volume->created_s, "size_bytes", (json_int_t)volume->size_bytes);
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(4));
    if (!text) return error_no_memory(err);
    AUTO_CLOSE int fd = openat(folder_fd, DOCUMENT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 || dprintf(fd, "%s\n", text) < 0 || fsync(fd) < 0 ? error_errno(err, "write " DOCUMENT) : 0;
}
