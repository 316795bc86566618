/* kiln's own routes that move whole folders. The server only relays the bytes, and never unpacks them. */
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "protocol/base/text.h"
#include <string.h>

#define SANDBOX "/kiln/v1/sandboxes/*"

static const struct call_events feeding = {.on_body = errand_feed, .on_body_end = errand_end_feed};

static bool read_path(struct call *call, const char **path) {
    return read_query(call, FIELDS(TEXT("path", path))) && require(call, *path, "a path");
}

/* ---- As a tree ---- */

static void get_tree(struct call *call) {
    struct kiln_file_options options = {.on_output = errand_on_output};
    if (read_path(call, &options.path))
        errand_on_file(call, kiln_file_pack, options,
                       (struct errand_plan){
                           .then = errand_end_spool, .action = "get", .type = "application/vnd.kiln.tree"});
}

static void put_tree(struct call *call) {
    struct kiln_file_options options = {.on_writable = errand_on_writable};
    if (read_path(call, &options.path) &&
        errand_on_file(call, kiln_file_unpack, options,
                       (struct errand_plan){.then = call_confirm, .action = "put"}))
        call_watch(call, &feeding);
}

/* ---- By the guest's tar ---- */

struct tar {
    struct call *call;
    char complaint[600];
    size_t complaint_len;
};

static void on_tar_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    struct call *call = data;
    struct tar *tar = call->state;
    if (from == KILN_STDOUT) {
        if (call->errand->plan.type) errand_on_output(job, from, bytes, len, call);
        return;
    }
    size_t kept = MIN(len, sizeof tar->complaint - tar->complaint_len);
    memcpy(tar->complaint + tar->complaint_len, bytes, kept);
    tar->complaint_len += kept;
}

static void on_tar_failed(struct call *call, struct error *failure) {
    const struct tar *tar = call->state;
    if (failure->code == EIO && tar->complaint_len) {
        text_escape(failure->message, sizeof failure->message, tar->complaint,
                    tar->complaint_len - (tar->complaint[tar->complaint_len - 1] == '\n'), TEXT_KEEP_LINES);
        failure->code = strstr(failure->message, "No space left") ? ENOSPC : EINVAL;
    }
    call_fail(call, failure);
}

static void get_archive(struct call *call) {
    struct kiln_job_options options = {.argv = (const char *const[]){"tar", "-cf", "-", ".", NULL},
                                       .on_output = on_tar_output};
    if (read_path(call, &options.workdir) && call_attach(call, NULL, sizeof(struct tar)))
        errand_run(call, options.workdir, options,
                   (struct errand_plan){.then = errand_end_spool,
                                        .otherwise = on_tar_failed,
                                        .action = "get",
                                        .type = "application/x-tar"});
}

static void unpack_archive(struct call *call) {
    struct kiln_job_options options = {
        .argv = (const char *const[]){"tar", "-xf", "-", NULL},
        .flags = KILN_JOB_INPUT,
        .on_output = on_tar_output,
        .on_writable = errand_on_writable,
    };
    if (call_is_open(call) && read_path(call, &options.workdir) &&
        errand_run(call, options.workdir, options,
                   (struct errand_plan){.then = call_confirm, .otherwise = on_tar_failed, .action = "put"}))
        call_watch(call, &feeding);
}

static void on_folder_failed(struct call *call, struct error *failure) {
    if (failure->code == EEXIST)
        unpack_archive(call);
    else
        call_fail(call, failure);
}

static void put_archive(struct call *call) {
    struct kiln_file_options options = {0};
    if (read_path(call, &options.path) && call_attach(call, NULL, sizeof(struct tar)))
        errand_on_file(call, kiln_file_make_folder, options,
                       (struct errand_plan){.then = unpack_archive, .otherwise = on_folder_failed});
}

const struct route own_folder_routes[] = {
    {"GET", SANDBOX "/tree", get_tree, .access = FOR_OWNER, NEEDS_VM},
    {"PUT", SANDBOX "/tree", put_tree, .access = FOR_OWNER, NEEDS_VM},
    {"GET", SANDBOX "/archive", get_archive, .access = FOR_OWNER, NEEDS_VM},
    {"PUT", SANDBOX "/archive", put_archive, .access = FOR_OWNER, NEEDS_VM},
    {0},
};
