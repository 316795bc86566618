#include "host/api/cluster/stock.h"

#include "host/disk/image.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#define MAX_FILES 65536
#define PIECE_BYTES (64 * KIB)

struct stamp {
    char text[96]; /* empty for what is not a file */
};

static struct stamp stamp_of(int fd) {
    struct stamp stamp = {""};
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode))
        snprintf(stamp.text, sizeof stamp.text, "%lx-%lx-%lx-%lx.%lx", file.st_dev, file.st_ino, file.st_size,
                 file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    return stamp;
}

static int open_file(const char *path) {
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

void stock_open(struct stock *stock) {
    *stock = (struct stock){.digests = json_object(), json_object()};
    uv_mutex_init(&stock->lock);
}

void stock_close(struct stock *stock) {
    json_decref(stock->digests);
    json_decref(stock->places);
    uv_mutex_destroy(&stock->lock);
}

/* Takes the value. */
static void remember(json_t *table, const char *key, json_t *value) {
    json_object_del(table, key);
    if (json_object_size(table) >= MAX_FILES)
        json_object_del(table, json_object_iter_key(json_object_iter(table)));
    json_object_set_new(table, key, value);
}

static void add(struct stock *stock, const char *path, const struct stamp *stamp, const char *digest) {
    AUTO_CLOSE int known = stock_take(stock, digest);
    uv_mutex_lock(&stock->lock);
    remember(stock->digests, stamp->text, json_string(digest));
    if (known < 0)
        remember(stock->places, digest,
                 json_pack("{so ss}", "path", json_string_nocheck(path), "stamp", stamp->text));
    uv_mutex_unlock(&stock->lock);
}

void stock_add_all(struct stock *stock, const char *shelf, const char *name, json_t *files) {
    const char *file;
    json_t *digest;
    json_object_foreach(files, file, digest) {
        char path[PATH_MAX];
        AUTO_CLOSE int fd =
            text_format(path, sizeof path, "%s/%s/%s", shelf, name, file) < 0 ? -1 : open_file(path);
        const struct stamp stamp = stamp_of(fd);
        if (stamp.text[0] && json_is_string(digest)) add(stock, path, &stamp, json_string_value(digest));
    }
}

int stock_take(struct stock *stock, const char *digest) {
    uv_mutex_lock(&stock->lock);
    json_auto_t *place = json_deep_copy(json_object_get(stock->places, digest));
    uv_mutex_unlock(&stock->lock);
    AUTO_CLOSE int fd = place ? open_file(text_at(place, "path")) : -1;
    return fd >= 0 && says(place, "stamp", stamp_of(fd).text) ? take_fd(&fd) : -1;
}

/* ---- Describing a folder ---- */

struct description {
    struct toil toil;
    struct stock *stock;
    char folder[PATH_MAX];
    json_t *files;
    stock_described *done;
    void *data;
};

static void free_hash(EVP_MD_CTX **hash) {
    EVP_MD_CTX_free(*hash);
}

static int hash_file(struct toil *toil, int fd, char digest[static DIGEST_TEXT_BYTES]) {
    AUTO(free_hash) EVP_MD_CTX *hash = EVP_MD_CTX_new();
    uint8_t piece[PIECE_BYTES];
    ssize_t len;
    if (!hash || !EVP_DigestInit(hash, EVP_sha256())) return error_no_memory(&toil->failure);
    while ((len = read(fd, piece, sizeof piece)) > 0 && toil_carry_on(toil) == 0)
        EVP_DigestUpdate(hash, piece, (size_t)len);
    if (len) return len < 0 ? error_errno(&toil->failure, "read a file that another node is to copy") : -1;
    EVP_DigestFinal(hash, piece, NULL);
    text_hex(digest, piece, SHA256_DIGEST_LENGTH);
    return 0;
}

static int describe_file(struct description *description, const char *name) {
    struct stock *stock = description->stock;
    char path[PATH_MAX], digest[DIGEST_TEXT_BYTES];
    AUTO_CLOSE int fd =
        text_format(path, sizeof path, "%s/%s", description->folder, name) < 0 ? -1 : open_file(path);
    if (fd < 0)
        return error_errno(&description->toil.failure, "open the %s that another node is to copy", name);
    const struct stamp stamp = stamp_of(fd);
    if (!stamp.text[0]) return 0;
    uv_mutex_lock(&stock->lock);
    snprintf(digest, sizeof digest, "%s", text_at(stock->digests, stamp.text));
    uv_mutex_unlock(&stock->lock);
    if (!digest[0] && hash_file(&description->toil, fd, digest) < 0) return -1;
    add(stock, path, &stamp, digest);
    return json_object_set_new(description->files, name, json_string(digest)) < 0
               ? error_no_memory(&description->toil.failure)
               : 0;
}

static void describe(struct toil *toil) {
    struct description *description = CONTAINER_OF(toil, struct description, toil);
    AUTO_CLOSEDIR DIR *folder = opendir(description->folder);
    if (!folder) error_format_errno(&toil->failure, "open what another node is to copy");
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (is_plain_name(entry->d_name) && describe_file(description, entry->d_name) < 0) return;
}

static void on_described(struct toil *toil) {
    AUTO_FREE struct description *description = CONTAINER_OF(toil, struct description, toil);
    json_auto_t *files = description->files;
    description->done(description->data, files, toil->failure.code ? &toil->failure : NULL);
}

void stock_describe(struct stock *stock, struct toils *toils, const char *shelf, const char *name,
                    stock_described *done, void *data) {
    struct error err = NO_MEMORY;
    struct description *description = toils_check_room(toils, &err) < 0 ? NULL : malloc(sizeof *description);
    if (!description) return done(data, NULL, &err);
    *description =
        (struct description){{describe, on_described, .toils = toils}, stock, "", json_object(), done, data};
    snprintf(description->folder, sizeof description->folder, "%s/%s", shelf, name);
    toil_submit(toils, &description->toil);
}
