/* The public calls for files, each of which starts a job. */
#include "host/broker/boundary.h"
#include "host/broker/records.h"
#include "host/broker/transfer.h"
#include <linux/limits.h>

#define MAX_ATTRIBUTES_BYTES (4 * KIB) /* ext4 keeps all of a file's in one block */
#define VOLUME_FLAGS (KILN_FILE_EXCLUSIVE | KILN_FILE_NO_PARENTS)

struct operation {
    const char *name;
    enum { AS_STREAM, AS_RECORDS, AS_PUT, AS_GET } form;
    enum { SHOWS_NOTHING_MORE, SHOWS_OUTCOME, SHOWS_CHANGED_ENTRIES } on_request;
    bool has_input, has_no_path, has_other_path, sets_attributes;
    enum { NOT_IN_VOLUMES, ALSO_IN_VOLUMES, ONLY_IN_VOLUMES } place;
};

static int check_attributes(const char *prefix, const char *const *attributes, struct error *err) {
    size_t total_bytes = 0;
    for (; attributes && *attributes; attributes++) {
        if (!prefix || !prefix[0])
            return error_set(err, EINVAL, "attributes were given without an attribute_prefix");
        size_t name_len = strcspn(*attributes, "=");
        if (name_len == 0 || !(*attributes)[name_len])
            return error_set(err, EINVAL, "the attribute \"%s\" is not name=value", *attributes);
        if (strlen(prefix) + name_len > XATTR_NAME_MAX)
            return error_set(err, EINVAL, "an attribute's name is over %d bytes, with its prefix",
                             XATTR_NAME_MAX);
        total_bytes += strlen(prefix) + strlen(*attributes) - 1;
    }
    if (total_bytes <= MAX_ATTRIBUTES_BYTES) return 0;
    error_format(err, E2BIG, "the attributes have %zu bytes, and a file holds at most %zu", total_bytes,
                 (size_t)MAX_ATTRIBUTES_BYTES);
    return error_remedy(err, "use fewer or shorter ones");
}

static int check_permissions(const struct kiln_permissions *given, struct error *err) {
    if (MIN(given->uid, given->gid) < -1 || MAX(given->uid, given->gid) >= UINT32_MAX)
        return error_set(err, EINVAL, "a uid or a gid must be from 0 to %u", UINT32_MAX - 1);
    if (given->mode >= -1 && given->mode <= ALLPERMS) return 0;
    return error_set(err, EINVAL, "a mode must be from 0 to %d, which is 0%o in octal", ALLPERMS, ALLPERMS);
}

static int check_place(const struct operation *operation, const struct kiln_file_options *options,
                       struct error *err) {
    if (!options->mount) {
        bool needs_one =
            operation->place == ONLY_IN_VOLUMES || options->permissions || options->flags & VOLUME_FLAGS;
        return needs_one ? error_set(err, EINVAL, "that is done only in a volume, and no mount was given")
                         : 0;
    }
    if (options->mount[0] != '/') return error_set(err, EINVAL, "a mount's path must be absolute");
    if (operation->place == NOT_IN_VOLUMES || options->user || options->attributes)
        return error_set(err, EINVAL, "a mount goes with neither that operation, a user, nor attributes");
    return options->permissions ? check_permissions(options->permissions, err) : 0;
}

static int check_options(const struct operation *operation, const struct kiln_file_options *options,
                         struct error *err) {
    if (!operation->has_no_path && (!options->path || !options->path[0]))
        return error_set(err, EINVAL, "no path was given");
    if (operation->has_other_path && (!options->other_path || !options->other_path[0]))
        return error_set(err, EINVAL, "no other_path was given");
    if (options->flags & ~(uint64_t)(KILN_FILE_RECURSIVE | VOLUME_FLAGS))
        return error_set(err, ENOTSUP, "a file flag is set that libkiln " KILN_VERSION " does not have");
    if (check_place(operation, options, err) < 0) return -1;
    return operation->sets_attributes ? check_attributes(options->attribute_prefix, options->attributes, err)
                                      : 0;
}

/* A program that was built before write, make_folder and move had entries does not expect any from them. */
static bool wants_description(const struct operation *operation, const struct kiln_file_options *options) {
    if (operation->on_request == SHOWS_CHANGED_ENTRIES) return options->on_changed_entry;
    return operation->on_request == SHOWS_OUTCOME && options->on_entry &&
           options->size > offsetof(struct kiln_file_options, attribute_prefix);
}

static struct start start_of(const struct operation *operation, const struct kiln_file_options *options) {
    bool describe = wants_description(operation, options);
    bool has_entries =
        describe || (operation->form == AS_RECORDS && operation->on_request == SHOWS_NOTHING_MORE);
    return (struct start){
        .operation = operation->name,
        .user = options->user,
        .window = operation->form == AS_RECORDS ? COMMAND_WINDOW_BYTES : BULK_WINDOW_BYTES,
        .input = operation->has_input,
        .path = options->path,
        .new_path = operation->form == AS_STREAM ? options->other_path : NULL, /* a host path stays here */
        .recursive = options->flags & KILN_FILE_RECURSIVE,
        .depth = OR_DEFAULT(options->depth, 1),
        .describe = describe,
        .attribute_prefix = has_entries || operation->sets_attributes ? options->attribute_prefix : NULL,
        .attributes = operation->sets_attributes ? options->attributes : NULL,
    };
}

static void confine_to_volume(struct start *start, const struct kiln_file_options *options) {
    struct kiln_permissions wanted =
        options->permissions ? *options->permissions : (struct kiln_permissions){-1, -1, -1};
    start->user = "0";
    start->mount = options->mount;
    start->exclusive = options->flags & KILN_FILE_EXCLUSIVE;
    start->no_parents = options->flags & KILN_FILE_NO_PARENTS;
    start->uid = wanted.uid;
    start->gid = wanted.gid;
    start->mode = wanted.mode;
}

static int start_job(kiln_sandbox *sandbox, const struct operation *operation,
                     const struct kiln_file_options *given, kiln_job **job, struct error *err) {
    struct kiln_file_options options;
    if (options_copy(&options, sizeof options, given, err) < 0 || check_options(operation, &options, err) < 0)
        return -1;

    struct start start = start_of(operation, &options);
    if (options.mount) confine_to_volume(&start, &options);
    struct job_setup setup = {
        .kind = &stream_kind,
        .needs_mount = options.mount,
        .needs_describe = start.describe || (start.attribute_prefix && start.attribute_prefix[0]),
        .timeout_ms = options.timeout_ms,
        .max_output_bytes = options.max_bytes,
        .on_start = options.on_start,
        .on_writable = options.on_writable,
        .on_output = options.on_output,
        .on_done = options.on_done,
        .data = options.data,
    };
    struct record_callbacks callbacks = {.on_entry = options.on_entry,
                                         .on_change = options.on_change,
                                         .on_changed_entry = options.on_changed_entry};
    if (operation->form == AS_RECORDS || start.describe)
        return records_start(sandbox, &start, setup, callbacks, job, err);
    if (operation->form == AS_STREAM) return job_create(sandbox, &start, &setup, job, err);
    return transfer_start(sandbox, &start, setup, operation->form == AS_PUT ? TO_GUEST : TO_HOST,
                          options.other_path, OR_DEFAULT(options.max_bytes, sandbox->default_get_bytes), job,
                          err);
}

#define FILE_CALL(function, ...)                                                                 \
    int function(kiln_sandbox *sandbox, const struct kiln_file_options *options, kiln_job **job, \
                 kiln_error *err) {                                                              \
        struct error fault;                                                                      \
        return start_job(sandbox, &(struct operation){__VA_ARGS__}, options, job, &fault) < 0    \
                   ? error_export(&fault, err)                                                   \
                   : 0;                                                                          \
    }

FILE_CALL(kiln_file_read, "read", .form = AS_STREAM, .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_write, "write", .form = AS_STREAM, .on_request = SHOWS_OUTCOME, .has_input = true,
          .sets_attributes = true, .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_make_folder, "make_folder", .form = AS_STREAM, .on_request = SHOWS_OUTCOME,
          .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_move, "move", .form = AS_STREAM, .on_request = SHOWS_OUTCOME, .has_other_path = true)
FILE_CALL(kiln_file_remove, "remove", .form = AS_STREAM, .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_stat, "stat", .form = AS_RECORDS, .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_list, "list", .form = AS_RECORDS, .place = ALSO_IN_VOLUMES)
FILE_CALL(kiln_file_permit, "permit", .form = AS_STREAM, .on_request = SHOWS_OUTCOME,
          .place = ONLY_IN_VOLUMES)
FILE_CALL(kiln_file_watch, "watch", .form = AS_RECORDS, .on_request = SHOWS_CHANGED_ENTRIES)
FILE_CALL(kiln_file_put, "unpack", .form = AS_PUT, .has_input = true, .has_other_path = true)
FILE_CALL(kiln_file_get, "pack", .form = AS_GET, .has_other_path = true)
FILE_CALL(kiln_file_pack, "pack", .form = AS_STREAM)
FILE_CALL(kiln_file_unpack, "unpack", .form = AS_STREAM, .has_input = true)
FILE_CALL(kiln_file_gather, "gather", .form = AS_STREAM)
FILE_CALL(kiln_file_place, "place", .form = AS_STREAM, .has_input = true, .has_no_path = true)
FILE_CALL(kiln_file_changes, "changes", .form = AS_STREAM, .has_no_path = true)
