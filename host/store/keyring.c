#include "host/store/keyring.h"

#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#define FORMAT 1
#define MOST_KEYS 10000
#define PREFIX "e2b_" /* which E2B's SDKs insist on */
#define RANDOM_BYTES 20
#define DIGEST_TEXT_BYTES (2 * SHA256_DIGEST_LENGTH)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@"

struct keyring {
    char path[PATH_MAX];
    json_t *keys; /* NULL while the file cannot be read */
    int fd;       /* on the file that was read, so that no later one gets its inode number */
    struct stat status;
};

/* A key is 160 random bits, so neither salt nor a slow hash would add anything. */
static bool make_digest(char out[static DIGEST_TEXT_BYTES + 1], const char *secret) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)secret, strlen(secret), digest)) return false;
    text_hex(out, digest, sizeof digest);
    return true;
}

static bool is_name(const char *name) {
    size_t len = strspn(name, NAME_CHARACTERS);
    return len > 0 && len <= KEY_NAME_BYTES && !name[len] && name[0] != '-';
}

bool key_is_revoked(const json_t *key) {
    const json_t *revoked = json_object_get(key, "revoked");
    return revoked && !json_is_null(revoked);
}

/* The key in force whose member has that value, or NULL. */
static json_t *find_key(const json_t *keys, const char *member, const char *value) {
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        if (!key_is_revoked(key) && says(key, member, value)) return key;
    }
    return NULL;
}

/* ---- The file ---- */

static bool are_keys(const json_t *keys) {
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        if (!is_name(text_at(key, "name")) || !is_name(text_at(key, "owner")) ||
            strlen(text_at(key, "sha256")) != DIGEST_TEXT_BYTES)
            return false;
    }
    return json_is_array(keys);
}

/* A file that is not there holds no keys. */
static int read_keys(json_t **keys, const char *path, struct error *err) {
    json_auto_t *document = NULL;
    if (document_load(&document, path, FORMAT, err) == 0) {
        if (are_keys(json_object_get(document, "keys"))) {
            *keys = json_incref(json_object_get(document, "keys"));
            return 0;
        }
        error_format(err, EINVAL, "%s: \"keys\" must list objects with a name, an owner and a sha256", path);
    }
    if (err->code == ENOENT) return (*keys = json_array()) ? 0 : error_no_memory(err);
    return err->code == EINVAL ? error_remedy(err, "mend the file, or remove it and make new keys") : -1;
}

/* The keys, while no other process may change them. */
struct edit {
    const char *home;
    int lock;
    json_t *keys;
};

static int edit_begin(struct edit *edit, const char *home, struct error *err) {
    *edit = (struct edit){.home = home, .lock = home_file_lock(home, err)};
    char path[PATH_MAX];
    if (edit->lock < 0 || home_file_path(path, home, KEYS_FILE, err) < 0) return -1;
    return read_keys(&edit->keys, path, err);
}

static int edit_commit(struct edit *edit, struct error *err) {
    json_auto_t *document = json_pack("{si sO}", "format", FORMAT, "keys", edit->keys);
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(2));
    return text ? home_file_replace(edit->home, KEYS_FILE, text, err) : error_no_memory(err);
}

static void edit_end(struct edit *edit) {
    close_fd(&edit->lock);
    json_decref(edit->keys);
}

/* ---- Changes ---- */

int keyring_check_name(const char *name, struct error *err) {
    if (is_name(name)) return 0;
    error_format(err, EINVAL, "'%.100s' cannot name a key or an owner", name);
    return error_remedy(err, "use up to %d letters, digits, '.', '_', '@' and '-', with no '-' first",
                        KEY_NAME_BYTES);
}

/* The oldest of the revoked keys gives way; the audit log still has it. */
static int make_room(json_t *keys, struct error *err) {
    if (json_array_size(keys) < MOST_KEYS) return 0;
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (key_is_revoked(json_array_get(keys, i))) return json_array_remove(keys, i);
    error_format(err, ENOSPC, "there are %d keys already", MOST_KEYS);
    return error_remedy(err, "revoke one");
}

static int add_key(struct edit *edit, const char *name, const char *owner,
                   char secret[static KEY_SECRET_BYTES + 1], struct error *err) {
    if (find_key(edit->keys, "name", name)) {
        error_format(err, EEXIST, "there is a key named '%s' already", name);
        return error_remedy(err, "choose another name, or first run `kiln key revoke %s`", name);
    }
    if (make_room(edit->keys, err) < 0) return -1;
    uint8_t random[RANDOM_BYTES];
    if (getentropy(random, sizeof random) < 0) return error_errno(err, "get random bytes");
    text_hex(stpcpy(secret, PREFIX), random, sizeof random);

    char digest[DIGEST_TEXT_BYTES + 1];
    if (!make_digest(digest, secret) ||
        json_array_append_new(edit->keys,
                              json_pack("{ss ss ss so sn}", "name", name, "owner", owner, "sha256", digest,
                                        "created", value_of_time(time_now_ms()), "revoked")) < 0)
        return error_no_memory(err);
    return 0;
}

static json_t *describe(json_t *key) {
    json_object_del(key, "sha256");
    return json_incref(key);
}

json_t *keyring_add(const char *home, const char *name, const char *owner,
                    char secret[static KEY_SECRET_BYTES + 1], struct error *err) {
    if (keyring_check_name(name, err) < 0 || keyring_check_name(owner, err) < 0) return NULL;
    AUTO(edit_end) struct edit edit;
    if (edit_begin(&edit, home, err) < 0 || add_key(&edit, name, owner, secret, err) < 0 ||
        edit_commit(&edit, err) < 0)
        return NULL;
    return describe(find_key(edit.keys, "name", name));
}

static int revoke_key(struct edit *edit, json_t *key, struct error *err) {
    if (json_object_set_new(key, "revoked", value_of_time(time_now_ms())) < 0) return error_no_memory(err);
    return edit_commit(edit, err);
}

json_t *keyring_revoke(const char *home, const char *name, struct error *err) {
    AUTO(edit_end) struct edit edit;
    if (edit_begin(&edit, home, err) < 0) return NULL;
    json_t *key = find_key(edit.keys, "name", name);
    /* Nodes that have joined one cluster may each have brought one of that name. */
    for (json_t *each = key; each; each = find_key(edit.keys, "name", name))
        if (revoke_key(&edit, each, err) < 0) return NULL;
    if (key) return describe(key);
    error_format(err, ENOENT, "no key named '%.100s' is in force", name);
    error_format_remedy(err, "see `kiln key ls`");
    return NULL;
}

json_t *keyring_list(const char *home, struct error *err) {
    char path[PATH_MAX];
    json_t *keys = NULL;
    if (home_file_path(path, home, KEYS_FILE, err) < 0 || read_keys(&keys, path, err) < 0) return NULL;
    for (size_t i = 0; i < json_array_size(keys); i++) json_decref(describe(json_array_get(keys, i)));
    return keys;
}

int keyring_save(const char *home, const char *secret, struct error *err) {
    AUTO(edit_end) struct edit edit;
    return edit_begin(&edit, home, err) < 0 ? -1 : home_file_replace(home, SAVED_KEY_FILE, secret, err);
}

static bool has_ever_had(const json_t *keys, const char *member, const char *value) {
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (strcmp(text_at(json_array_get(keys, i), member), value) == 0) return true;
    return false;
}

/* Whether the file is just as make_first_key leaves it when it is cut short. */
static bool is_left_over(const json_t *keys, const char *saved_path) {
    char secret[KEY_SECRET_BYTES + 2], digest[DIGEST_TEXT_BYTES + 1];
    AUTO_CLOSE int fd = open(saved_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, secret, sizeof secret) != KEY_SECRET_BYTES + 1) return false;
    secret[KEY_SECRET_BYTES] = '\0';
    return make_digest(digest, secret) && !has_ever_had(keys, "sha256", digest);
}

/* A first key that was revoked, or whose file was removed, stays gone. */
static bool lacks_first_key(const json_t *keys, const char *saved_path) {
    if (has_ever_had(keys, "name", DEFAULT_OWNER)) return false;
    return json_array_size(keys) == 0 || access(saved_path, F_OK) < 0 || is_left_over(keys, saved_path);
}

/* The secret is saved first, since a key that is in force and that nobody has would never be made again. */
static int make_first_key(const char *home, struct error *err) {
    char saved_path[PATH_MAX], secret[KEY_SECRET_BYTES + 1];
    AUTO(edit_end) struct edit edit;
    if (edit_begin(&edit, home, err) < 0 || home_file_path(saved_path, home, SAVED_KEY_FILE, err) < 0)
        return -1;
    if (!lacks_first_key(edit.keys, saved_path)) return 0;
    if (add_key(&edit, DEFAULT_OWNER, DEFAULT_OWNER, secret, err) < 0 ||
        home_file_replace(home, SAVED_KEY_FILE, secret, err) < 0)
        return -1;
    return edit_commit(&edit, err);
}

/* ---- Looking keys up ---- */

static void forget(struct keyring *keyring) {
    json_decref(TAKE(keyring->keys));
    close_fd(&keyring->fd);
}

static bool is_current(const struct keyring *keyring) {
    struct stat now;
    const struct stat *then = &keyring->status;
    return keyring->keys && stat(keyring->path, &now) == 0 && now.st_ino == then->st_ino &&
           now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

/* While the file cannot be read no key is known, as any might have been revoked. */
static void refresh(struct keyring *keyring) {
    if (is_current(keyring)) return;
    forget(keyring);
    struct error ignored;
    keyring->fd = open(keyring->path, O_PATH | O_CLOEXEC);
    if (keyring->fd >= 0 && fstat(keyring->fd, &keyring->status) == 0)
        read_keys(&keyring->keys, keyring->path, &ignored);
}

int keyring_open(const char *home, struct keyring **keyring, struct error *err) {
    AUTO_FREE struct keyring *made = calloc(1, sizeof *made);
    if (!made) return error_no_memory(err);
    made->fd = -1;
    if (home_file_path(made->path, home, KEYS_FILE, err) < 0 || make_first_key(home, err) < 0) return -1;
    *keyring = TAKE(made);
    return 0;
}

void keyring_close(struct keyring *keyring) {
    if (keyring) forget(keyring);
    free(keyring);
}

bool keyring_find(struct keyring *keyring, const char *secret, struct api_key *key) {
    char digest[DIGEST_TEXT_BYTES + 1];
    if (!secret || !make_digest(digest, secret)) return false;
    refresh(keyring);
    for (size_t i = 0; i < json_array_size(keyring->keys); i++) {
        const json_t *known = json_array_get(keyring->keys, i);
        if (CRYPTO_memcmp(text_at(known, "sha256"), digest, DIGEST_TEXT_BYTES) != 0 || key_is_revoked(known))
            continue;
        snprintf(key->name, sizeof key->name, "%s", text_at(known, "name"));
        snprintf(key->owner, sizeof key->owner, "%s", text_at(known, "owner"));
        return true;
    }
    return false;
}

bool keyring_has_owner(struct keyring *keyring, const char *owner) {
    refresh(keyring);
    return find_key(keyring->keys, "owner", owner);
}

json_t *keyring_owners(struct keyring *keyring) {
    json_t *owners = json_object();
    refresh(keyring);
    for (size_t i = 0; i < json_array_size(keyring->keys); i++) {
        const json_t *key = json_array_get(keyring->keys, i);
        if (!key_is_revoked(key))
            json_object_set(owners, text_at(key, "name"), json_object_get(key, "owner"));
    }
    return owners;
}
