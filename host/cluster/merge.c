#include "host/cluster/merge.h"

#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/budgets.h"
#include "host/store/home_file.h"
#include "host/store/keyring.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FORMAT 1 /* of MERGED_FILE, and of the files that are merged */
#define DRAWER_PREFIX SECRETS_FOLDER "/owner-"
#define RECORD_NAME_BYTES 320

struct kind {
    const char *prefix, *list, *id;
    bool ignores_case;
};

static const struct kind kinds[] = {
    {KEYS_FILE, "keys", "sha256", false},
    {BUDGETS_FILE, "budgets", "name", false},
    {DRAWER_PREFIX, "secrets", "name", true},
};

struct file {
    struct merge *merge;
    const struct kind *kind;
    const char *name;
    json_t *records; /* by name, in the file's order */
    bool is_joining, is_missing, has_lost;
};

uint64_t merge_stamp(const char *home) {
    static const char *const names[] = {KEYS_FILE, BUDGETS_FILE, SECRETS_FOLDER};
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        struct stat file = {0};
        if (text_format(path, sizeof path, "%s/%s", home, names[i]) == 0) stat(path, &file);
        const int64_t marks[] = {(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec,
                                 file.st_mtim.tv_nsec, is_within_tick(file.st_mtim, time_now_ms())};
        stamp = XXH3_64bits_withSeed(marks, sizeof marks, stamp);
    }
    return stamp;
}

/* 0 for none. */
static json_int_t digest_of(const json_t *record) {
    AUTO_FREE char *text = json_is_object(record) ? json_dumps(record, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    return text ? (json_int_t)(XXH3_64bits(text, strlen(text)) >> 1 | 1) : 0;
}

void merge_note_sent(struct merge *merge, const char *name, const json_t *record) {
    if (json_is_object(record))
        json_object_set_new(merge->merged, name, json_integer(digest_of(record)));
    else
        json_object_del(merge->merged, name);
}

/* ---- One file ---- */

static int read_file(struct file *file, const char *path, struct error *err) {
    json_auto_t *document = NULL;
    if (document_load(&document, path, FORMAT, err) < 0) {
        file->is_missing = err->code == ENOENT;
        /* The parser's own words could quote a secret. */
        return file->is_missing ? 0 : error_set(err, err->code, "%s cannot be read", path);
    }
    const json_t *list = json_object_get(document, file->kind->list);
    if (!json_is_array(list)) return error_set(err, EINVAL, "%s is damaged", path);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *record = json_array_get(list, i);
        char name[RECORD_NAME_BYTES];
        snprintf(name, sizeof name, "%s/%s", file->name, text_at(record, file->kind->id));
        for (char *at = name + strlen(file->name); file->kind->ignores_case && *at; at++)
            *at = (char)tolower(*at);
        if (json_object_set(file->records, name, record) < 0)
            return error_set(err, EINVAL, "%s is damaged", path);
    }
    return 0;
}

static int write_file(const struct file *file, const char *folder, struct error *err) {
    json_auto_t *list = json_array();
    const char *name;
    json_t *record;
    json_object_foreach(file->records, name, record) {
        if (json_array_append(list, record) < 0) return error_no_memory(err);
    }
    json_auto_t *document = json_pack("{si sO}", "format", FORMAT, file->kind->list, list);
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(2));
    return text ? home_file_replace(folder, basename(file->name), text, err) : error_no_memory(err);
}

/* If both sides have changed it, the later writer wins; but a node that joins gives way. No revocation is
 * undone, as it would be by a node that missed it and then fills an empty etcd. */
static void merge_record(struct file *file, const char *name, json_t *taken) {
    struct merge *merge = file->merge;
    json_t *ours = json_object_get(file->records, name), *theirs = json_object_get(merge->theirs, name);
    json_int_t our_digest = digest_of(ours), their_digest = digest_of(theirs);
    bool is_ours_old = file->is_missing || our_digest == number_at(merge->merged, name) ||
                       (file->is_joining && their_digest);
    if (our_digest && their_digest && key_is_revoked(ours) != key_is_revoked(theirs))
        is_ours_old = key_is_revoked(theirs);
    if (our_digest == their_digest) {
        merge_note_sent(merge, name, theirs);
    } else if (!theirs || !is_ours_old) {
        json_object_set(merge->ours, name, ours ?: json_null());
    } else {
        file->has_lost |= file->is_joining && ours;
        json_object_set(taken, name, theirs);
    }
}

static int merge_file(struct file *file, json_t *names, struct error *err) {
    char path[PATH_MAX], folder[PATH_MAX], spare[PATH_MAX + 32];
    if (home_file_path(path, file->merge->home, file->name, err) < 0) return -1;
    snprintf(folder, sizeof folder, "%.*s", (int)(basename(path) - path - 1), path);
    AUTO_CLOSE int lock = home_file_lock(folder, err);
    json_auto_t *records = file->records = json_object(), *taken = json_object();
    if (lock < 0 || read_file(file, path, err) < 0) return -1;

    const char *name;
    json_t *record;
    json_object_update(names, records);
    json_object_foreach(names, name, record) merge_record(file, name, taken);
    json_object_foreach(taken, name, record) {
        if ((json_is_null(record) ? json_object_del(records, name) : json_object_set(records, name, record)) <
            0)
            return error_no_memory(err);
    }
    snprintf(spare, sizeof spare, "%s.before-cluster", path);
    if (file->has_lost && link(path, spare) < 0 && errno != EEXIST) return error_errno(err, "keep %s", spare);
    if (json_object_size(taken) && write_file(file, folder, err) < 0) return -1;
    json_object_foreach(taken, name, record) merge_note_sent(file->merge, name, record);
    return 0;
}

/* ---- All of them ---- */

static json_t *add_file(json_t *files, const char *name, size_t len) {
    if (!json_object_getn(files, name, len)) json_object_setn_new(files, name, len, json_object());
    return json_object_getn(files, name, len);
}

/* Returns the names of the cluster's records, by file, with the home's own files too. */
static json_t *list_files(const struct merge *merge) {
    json_t *files = json_pack("{s{} s{}}", KEYS_FILE, BUDGETS_FILE), *record;
    const char *name;
    json_object_foreach(merge->theirs, name, record) {
        const char *slash = strrchr(name, '/');
        if (slash) json_object_set(add_file(files, name, (size_t)(slash - name)), name, record);
    }
    char path[PATH_MAX], drawer[PATH_MAX];
    snprintf(path, sizeof path, "%s/" SECRETS_FOLDER, merge->home);
    AUTO_CLOSEDIR DIR *drawers = opendir(path);
    for (struct dirent *entry; drawers && (entry = readdir(drawers));)
        if (strcmp(strrchr(entry->d_name, '.') ?: "", ".json") == 0)
            add_file(files, drawer,
                     (size_t)snprintf(drawer, sizeof drawer, SECRETS_FOLDER "/%s", entry->d_name));
    return files;
}

/* Returns whether there was a last merge. */
static bool recall(struct merge *merge) {
    char path[PATH_MAX];
    json_auto_t *document = NULL;
    struct error unused;
    bool is_there = home_file_path(path, merge->home, MERGED_FILE, &unused) == 0 &&
                    document_load(&document, path, FORMAT, &unused) == 0;
    merge->merged = json_incref(json_object_get(document, "records")) ?: json_object();
    return is_there;
}

static void remember(struct merge *merge) {
    json_auto_t *document = json_pack("{si sO}", "format", FORMAT, "records", merge->merged);
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT);
    uint64_t digest = text ? XXH3_64bits(text, strlen(text)) : merge->remembered;
    if (digest != merge->remembered &&
        home_file_replace(merge->home, MERGED_FILE, text, &merge->trouble) == 0)
        merge->remembered = digest;
}

void merge_run(struct merge *merge) {
    bool is_joining = !merge->merged && !recall(merge);
    json_auto_t *files = list_files(merge);
    const char *name;
    json_t *names;
    merge->trouble.code = 0;
    json_object_foreach(files, name, names) {
        for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
            struct error err;
            if (text_starts_with(name, kind->prefix) &&
                merge_file(&(struct file){merge, kind, name, .is_joining = is_joining}, names, &err) < 0)
                merge->trouble = err;
        }
    }
    remember(merge);
}
