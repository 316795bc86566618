/* E2B's routes that describe, make, move and remove files. */
#include "host/api/e2b/shapes.h"
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "protocol/base/cleanup.h"

#define SERVICE "/filesystem.Filesystem/"
#define HOME "~" /* which an empty path means */

/* ---- Those that give one entry ---- */

struct finding {
    struct call *call;
    json_t *entry;
    bool is_folder;
};

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct finding *finding = ((struct call *)data)->state;
    json_decref(finding->entry);
    finding->entry = e2b_entry(entry);
    finding->is_folder = OR_DEFAULT(entry->target_type, entry->type) == KILN_FOLDER;
}

static void free_finding(struct call *call) {
    struct finding *finding = call->state;
    json_decref(finding->entry);
}

static void reply_with_entry(struct call *call) {
    struct finding *finding = call->state;
    call_reply(call, 200, json_pack("{sO*}", "entry", finding->entry));
}

static void find(struct call *call, kiln_file_call *operation, struct kiln_file_options options,
                 struct errand_plan plan) {
    static const struct call_events events = {.on_free = free_finding};
    options.attribute_prefix = METADATA_PREFIX;
    options.on_entry = on_entry;
    plan.then = reply_with_entry;
    if (call_attach(call, &events, sizeof(struct finding))) errand_on_file(call, operation, options, plan);
}

static bool read_path(struct call *call, struct kiln_file_options *options) {
    *options = (struct kiln_file_options){.path = ""};
    if (!READ_BODY(call, TEXT("path", &options->path))) return false;
    if (!options->path[0]) options->path = HOME;
    return true;
}

static void on_stat_failed(struct call *call, struct error *failure) {
    if (failure->code == ENOTDIR) failure->code = ENOENT;
    call_fail(call, failure);
}

static void stat_path(struct call *call) {
    struct kiln_file_options options;
    if (read_path(call, &options))
        find(call, kiln_file_stat, options, (struct errand_plan){.otherwise = on_stat_failed});
}

/* To the clients "already exists" means that the folder is there. */
static void on_folder_failed(struct call *call, struct error *failure) {
    const struct finding *finding = call->state;
    if (failure->code == EEXIST && !finding->is_folder) failure->code = ENOTDIR;
    call_fail(call, failure);
}

static void make_folder(struct call *call) {
    struct kiln_file_options options;
    if (read_path(call, &options))
        find(call, kiln_file_make_folder, options,
             (struct errand_plan){.otherwise = on_folder_failed, .action = "make_folder"});
}

static void move(struct call *call) {
    struct kiln_file_options options = {.path = "", .other_path = ""};
    if (READ_BODY(call, TEXT("source", &options.path), TEXT("destination", &options.other_path)) &&
        require(call, options.path[0] && options.other_path[0], "a source and a destination"))
        find(call, kiln_file_move, options, (struct errand_plan){.action = "move"});
}

/* ---- The others ---- */

static void on_removal_failed(struct call *call, struct error *failure) {
    if (failure->code == ENOENT)
        call_confirm(call);
    else
        call_fail(call, failure);
}

/* Here an empty path is a mistake, and not the whole home. */
static void remove_path(struct call *call) {
    struct kiln_file_options options = {.path = "", .flags = KILN_FILE_RECURSIVE};
    if (READ_BODY(call, TEXT("path", &options.path)) && require(call, options.path[0], "a path"))
        errand_on_file(
            call, kiln_file_remove, options,
            (struct errand_plan){.then = call_confirm, .otherwise = on_removal_failed, .action = "remove"});
}

#define LIST_OPENING "{\"entries\":["

static void on_listed(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct call *call = data;
    json_auto_t *value = e2b_entry(entry);
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
    if (!text) {
        call_fail(call, &NO_MEMORY);
        return;
    }
    errand_spool(call, bytes_of_text(call->errand->moved_bytes ? "," : LIST_OPENING));
    errand_spool(call, bytes_of_text(text));
}

static void end_list(struct call *call) {
    errand_spool(call, bytes_of_text(call->errand->moved_bytes ? "]}" : LIST_OPENING "]}"));
    errand_end_spool(call);
}

static void list(struct call *call) {
    struct kiln_file_options options = {
        .path = "", .on_entry = on_listed, .attribute_prefix = METADATA_PREFIX};
    if (!READ_BODY(call, TEXT("path", &options.path), COUNT_UP_TO(UINT32_MAX, "depth", &options.depth)))
        return;
    if (!options.path[0]) options.path = HOME;
    errand_on_file(call, kiln_file_list, options,
                   (struct errand_plan){.then = end_list, .type = "application/json"});
}

const struct route e2b_file_routes[] = {
    {"POST", SERVICE "Stat", stat_path, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "MakeDir", make_folder, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "Move", move, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "Remove", remove_path, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {"POST", SERVICE "ListDir", list, .access = FOR_TOKEN, TAKES_JSON | NEEDS_VM, UNARY},
    {0},
};
