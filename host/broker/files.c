/* The public calls for files, each of which starts a job. */
#include "host/broker/boundary.h"
#include "host/broker/records.h"
#include "host/broker/transfer.h"

struct operation {
    const char *name;
    enum { AS_STREAM, AS_RECORDS, AS_PUT, AS_GET } form;
    bool has_input, has_other_path;
};

static int check_options(const struct operation *operation, const struct kiln_file_options *options,
                         struct error *err) {
    if (!options->path || !options->path[0]) return error_set(err, EINVAL, "no path was given");
    if (operation->has_other_path && (!options->other_path || !options->other_path[0]))
        return error_set(err, EINVAL, "no other_path was given");
    if (options->flags & ~(uint64_t)KILN_FILE_RECURSIVE)
        return error_set(err, ENOTSUP, "a file flag is set that libkiln " KILN_VERSION " does not have");
    return 0;
}

static int start_job(kiln_sandbox *sandbox, const struct operation *operation,
                     const struct kiln_file_options *given, kiln_job **job, struct error *err) {
    struct kiln_file_options options;
    if (options_copy(&options, sizeof options, given, err) < 0 || check_options(operation, &options, err) < 0)
        return -1;

    struct start start = {
        .operation = operation->name,
        .user = options.user,
        .window = operation->form == AS_RECORDS ? COMMAND_WINDOW_BYTES : BULK_WINDOW_BYTES,
        .input = operation->has_input,
        .path = options.path,
        .new_path = operation->form == AS_STREAM ? options.other_path : NULL, /* a host path stays here */
        .recursive = options.flags & KILN_FILE_RECURSIVE,
        .depth = OR_DEFAULT(options.depth, 1),
    };
    struct job_setup setup = {
        .kind = &stream_kind,
        .timeout_ms = options.timeout_ms,
        .max_output_bytes = options.max_bytes,
        .on_start = options.on_start,
        .on_writable = options.on_writable,
        .on_output = options.on_output,
        .on_done = options.on_done,
        .data = options.data,
    };
    if (operation->form == AS_STREAM) return job_create(sandbox, &start, &setup, job, err);
    if (operation->form == AS_RECORDS)
        return records_start(
            sandbox, &start, setup,
            (struct record_callbacks){.on_entry = options.on_entry, .on_change = options.on_change}, job,
            err);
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

FILE_CALL(kiln_file_read, "read", .form = AS_STREAM)
FILE_CALL(kiln_file_write, "write", .form = AS_STREAM, .has_input = true)
FILE_CALL(kiln_file_make_folder, "make_folder", .form = AS_STREAM)
FILE_CALL(kiln_file_move, "move", .form = AS_STREAM, .has_other_path = true)
FILE_CALL(kiln_file_remove, "remove", .form = AS_STREAM)
FILE_CALL(kiln_file_stat, "stat", .form = AS_RECORDS)
FILE_CALL(kiln_file_list, "list", .form = AS_RECORDS)
FILE_CALL(kiln_file_watch, "watch", .form = AS_RECORDS)
FILE_CALL(kiln_file_put, "unpack", .form = AS_PUT, .has_input = true, .has_other_path = true)
FILE_CALL(kiln_file_get, "pack", .form = AS_GET, .has_other_path = true)
