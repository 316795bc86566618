/* E2B's routes for the files in a volume. A guest does the work, with the volume for its root. */
#include "host/api/e2b/approach.h"
#include "host/api/e2b/shapes.h"
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>
#include <sys/stat.h>

#define CONTENT "/volumecontent/*"
#define NOT_GIVEN UINT64_MAX
#define MAX_ID (UINT32_MAX - 1)
#define DEFAULT_ID 1000 /* of the user of kiln's images, who can so change what is written here */

/* What a route does. */
struct task {
    kiln_file_call *operation;
    const char *action; /* its name in the audit log, if it belongs there */
    bool writes;
    call_step *answer;
};

/* A call's state. */
struct content {
    struct approach approach;
    const struct task *task;
    struct kiln_file_options options;
    struct kiln_permissions permissions;
    char path[PATH_MAX];
    json_t *entry; /* the latest */
    size_t listed;
    bool takes_existing; /* make_folder: a folder that is there already will do */
};

/* ---- The outcome ---- */

static void audit(const struct call *call, const char *failure) {
    const struct content *content = call->state;
    if (!content->task->action) return;
    json_t *detail = json_pack(
        "{ss so so so*}", "action", content->task->action, "path", value_of_text(content->path), "bytes",
        value_of_count(call->errand->moved_bytes), "error", failure ? value_of_text(failure) : NULL);
    const char *name = text_or_null(content->approach.volume, "name");
    audit_record(call->service->clerk,
                 &(struct audit_event){VOLUME_KIND, call->caller.owner, call->caller.name, .text = name,
                                       .detail = detail});
}

static void on_succeeded(struct call *call) {
    const struct content *content = call->state;
    audit(call, NULL);
    content->task->answer(call);
}

static bool is_folder(const json_t *entry) {
    return says(entry, "type", "directory");
}

/* The clients take any 404 for a path that is missing. */
static void on_failed(struct call *call, struct error *failure) {
    const struct content *content = call->state;
    if (failure->code == EEXIST && content->takes_existing && is_folder(content->entry)) {
        on_succeeded(call);
        return;
    }
    audit(call, failure->message);
    if (failure->code == ESANDBOX_GONE || failure->code == ESANDBOX_PAUSED || failure->code == ECANCELED) {
        error_format(failure, ENOT_SERVING, "the VM that had the volume stopped before the call was done");
        error_format_remedy(failure, "try again");
    }
    if (failure->code == ENOSPC)
        error_format_remedy(failure, "remove files from the volume, or use a larger one");
    call_fail(call, failure);
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct content *content = ((struct call *)data)->state;
    json_decref(content->entry);
    content->entry = e2b_volume_entry(entry);
}

static void answer_with_entry(struct call *call) {
    const struct content *content = call->state;
    call_reply(call, 200, json_incref(content->entry));
}

static void answer_as_created(struct call *call) {
    const struct content *content = call->state;
    call_reply(call, 201, json_incref(content->entry));
}

static void on_listed(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct call *call = data;
    struct content *content = call->state;
    json_auto_t *shown = e2b_volume_entry(entry);
    AUTO_FREE char *text = json_dumps(shown, JSON_COMPACT);
    if (!text) {
        call_fail(call, &NO_MEMORY);
        return;
    }
    errand_spool(call, bytes_of_text(content->listed++ ? "," : "["));
    errand_spool(call, bytes_of_text(text));
}

static void end_listing(struct call *call) {
    const struct content *content = call->state;
    errand_spool(call, bytes_of_text(content->listed ? "]" : "[]"));
    errand_end_spool(call);
}

/* ---- The way there ---- */

static void on_free(struct call *call) {
    struct content *content = call->state;
    approach_end(&content->approach);
    json_decref(content->entry);
}

/* A file's bytes are left unread until there is a job to take them. */
static void on_reached(struct call *call) {
    static const struct call_events uploading = {errand_feed, errand_end_feed, .on_free = on_free};
    struct content *content = call->state;
    kiln_file_call *operation = content->task->operation;
    struct errand_plan plan = {on_succeeded, on_failed,
                               .type = operation == kiln_file_list ? "application/json"
                                                                   : "application/octet-stream"};
    content->options.mount = content->approach.mount;
    if (errand_in_volume(call, content->approach.sandbox, operation, content->options, plan) &&
        operation == kiln_file_write)
        call_watch(call, &uploading);
}

/* Makes it absolute, and leaves out ".", ".." and needless slashes. Above the top is the top. */
static bool clean_path(char out[static PATH_MAX], const char *path) {
    size_t used = 0;
    for (size_t len; *(path += strspn(path, "/")); path += len) {
        len = strcspn(path, "/");
        if (len == 2 && text_starts_with(path, "..")) {
            while (used > 0 && out[--used] != '/') continue;
        } else if (len != 1 || path[0] != '.') {
            if (text_format(out + used, PATH_MAX - used, "/%.*s", (int)len, path) < 0) return false;
            used += len + 1;
        }
    }
    out[0] = '/';
    out[MAX(used, 1)] = '\0';
    return true;
}

/* Returns NULL, having answered the call, unless it has a path. */
static struct content *prepare(struct call *call, const struct task *task) {
    static const struct call_events events = {.on_free = on_free};
    const char *path = NULL;
    struct error err;
    struct content *content = call_attach(call, &events, sizeof *content);
    if (!content || !read_query(call, FIELDS(TEXT("path", &path))) || !require(call, path, "a path"))
        return NULL;
    content->approach = (struct approach){call, task->writes, .then = on_reached};
    content->task = task;
    content->options = (struct kiln_file_options){.path = content->path};
    if (!clean_path(content->path, path))
        call_refuse(call, ENAMETOOLONG, "a path may have at most %d bytes", PATH_MAX - 1);
    else if (task->action && service_check_load(call->service, &err) < 0)
        call_fail(call, &err);
    else
        return content;
    return NULL;
}

/* From the body if there is one, and else from the query. */
static bool read_permissions(struct content *content, uint64_t default_id) {
    struct call *call = content->approach.call;
    uint64_t uid = default_id, gid = default_id, mode = NOT_GIVEN;
    const struct field *fields = FIELDS(COUNT_UP_TO(MAX_ID, "uid", &uid), COUNT_UP_TO(MAX_ID, "gid", &gid),
                                        COUNT_UP_TO(ALLPERMS, "mode", &mode));
    if (!(call->body ? read_object(call, call->body, fields) : read_query(call, fields))) return false;
    content->permissions = (struct kiln_permissions){(int64_t)uid, (int64_t)gid, (int64_t)mode};
    content->options.permissions = &content->permissions;
    content->options.on_entry = on_entry;
    return true;
}

static bool check_disk(struct call *call) {
    struct error err;
    if (admission_check_disk(&call->service->admission, &err) == 0) return true;
    call_fail(call, &err);
    return false;
}

/* ---- The routes ---- */

static void list(struct call *call) {
    static const struct task task = {kiln_file_list, .answer = end_listing};
    struct content *content = prepare(call, &task);
    if (!content || !read_query(call, FIELDS(COUNT("depth", &content->options.depth)))) return;
    content->options.on_entry = on_listed;
    approach_begin(&content->approach);
}

static void make_folder(struct call *call) {
    static const struct task task = {kiln_file_make_folder, "make_folder", true, answer_as_created};
    struct content *content = prepare(call, &task);
    if (!content || !read_permissions(content, DEFAULT_ID) ||
        !read_query(call, FIELDS(FLAG("force", &content->takes_existing))))
        return;
    content->options.flags = content->takes_existing ? 0 : KILN_FILE_NO_PARENTS;
    approach_begin(&content->approach);
}

static void download(struct call *call) {
    static const struct task task = {kiln_file_read, "read", .answer = errand_end_spool};
    struct content *content = prepare(call, &task);
    if (!content) return;
    content->options.on_output = errand_on_output;
    approach_begin(&content->approach);
}

static void upload(struct call *call) {
    static const struct task task = {kiln_file_write, "write", true, answer_as_created};
    struct content *content = prepare(call, &task);
    bool replaces = true;
    if (!content || !read_permissions(content, DEFAULT_ID) ||
        !read_query(call, FIELDS(FLAG("force", &replaces))) || !check_disk(call))
        return;
    content->options.flags = replaces ? 0 : KILN_FILE_EXCLUSIVE;
    content->options.on_writable = errand_on_writable;
    approach_begin(&content->approach);
}

static void describe(struct call *call) {
    static const struct task task = {kiln_file_stat, .answer = answer_with_entry};
    struct content *content = prepare(call, &task);
    if (!content) return;
    content->options.on_entry = on_entry;
    approach_begin(&content->approach);
}

static void permit(struct call *call) {
    static const struct task task = {kiln_file_permit, "permit", true, answer_with_entry};
    struct content *content = prepare(call, &task);
    if (content && read_permissions(content, NOT_GIVEN)) approach_begin(&content->approach);
}

static void remove_path(struct call *call) {
    static const struct task task = {kiln_file_remove, "remove_path", true, call_confirm};
    struct content *content = prepare(call, &task);
    if (!content) return;
    content->options.flags = KILN_FILE_RECURSIVE;
    approach_begin(&content->approach);
}

const struct route e2b_volume_content_routes[] = {
    {"GET", CONTENT "/dir", list, .access = FOR_VOLUME},
    {"POST", CONTENT "/dir", make_folder, .access = FOR_VOLUME},
    {"GET", CONTENT "/file", download, .access = FOR_VOLUME},
    {"PUT", CONTENT "/file", upload, .access = FOR_VOLUME},
    {"GET", CONTENT "/path", describe, .access = FOR_VOLUME},
    {"PATCH", CONTENT "/path", permit, .access = FOR_VOLUME, TAKES_JSON},
    {"DELETE", CONTENT "/path", remove_path, .access = FOR_VOLUME},
    {0},
};
