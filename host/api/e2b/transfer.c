/* E2B's routes that move a file's bytes. An upload is one raw file, or a form of many, written in turn. */
#include "host/api/e2b/shapes.h"
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/http/multipart.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>
#include <strings.h>

#define METADATA_HEADER "X-Metadata-"
#define MAX_ATTRIBUTES 128
#define MAX_FILES 20000

static void download(struct call *call) {
    struct kiln_file_options options = {.on_output = errand_on_output};
    if (read_query(call, FIELDS(TEXT("path", &options.path))) && require(call, options.path, "a path"))
        errand_on_file(call, kiln_file_read, options,
                       (struct errand_plan){
                           .then = errand_end_spool, .action = "read", .type = "application/octet-stream"});
}

/* ---- Uploads. The call's buffer holds what a part's job has had no room for. ---- */

struct upload {
    struct call *call;
    const char *path; /* the query's, or NULL */
    char *attributes[MAX_ATTRIBUTES + 1];
    json_t *written;
    size_t file_count;

    struct multipart *form; /* NULL for a raw file */
    enum { BETWEEN_FILES, WRITING, CLOSING } phase;
    bool has_form_ended, has_body_ended;
};

static void advance(struct upload *upload, struct bytes *input);

static void go_on(struct call *call) {
    struct upload *upload = call->state;
    if (upload->form) advance(upload, &(struct bytes){0});
    call_resume_body(call);
}

static void on_writable(kiln_job *job, void *data) {
    (void)job;
    go_on(data);
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct upload *upload = ((struct call *)data)->state;
    if (json_array_size(upload->written) < upload->file_count)
        json_array_append_new(upload->written, e2b_written_file(entry));
}

static void on_written(struct call *call) {
    struct upload *upload = call->state;
    upload->phase = BETWEEN_FILES;
    if (upload->form)
        go_on(call);
    else
        call_reply(call, 200, json_incref(upload->written));
}

static void on_write_failed(struct call *call, struct error *failure) {
    if (failure->code == EEXIST) failure->code = ENOTDIR;
    call_fail(call, failure);
}

static void begin_file(struct upload *upload, const char *path) {
    struct call *call = upload->call;
    struct kiln_file_options options = {
        .path = path,
        .on_writable = on_writable,
        .on_entry = on_entry,
        .attribute_prefix = METADATA_PREFIX,
        .attributes = (const char *const *)upload->attributes,
    };
    upload->phase = WRITING;
    if (++upload->file_count > MAX_FILES)
        call_refuse(call, EMSGSIZE, "one call writes at most %d files; the rest were not written", MAX_FILES);
    else if (require(call, path && path[0], "a path, in the query or as a part's filename,") &&
             require(call, !upload->path || upload->file_count == 1,
                     "only one file, with a path in the query,"))
        errand_on_file(
            call, kiln_file_write, options,
            (struct errand_plan){.then = on_written, .otherwise = on_write_failed, .action = "write"});
}

static void take_bytes(struct call *call, struct bytes bytes) {
    size_t taken = errand_feed(call, bytes);
    if (taken < bytes.len && buffer_append(&call->buffer, bytes.data + taken, bytes.len - taken) < 0)
        call_fail(call, &NO_MEMORY);
}

static void take_event(struct upload *upload, const struct multipart_event *event) {
    if (event->kind == MULTIPART_PART && strcmp(event->name, "file") == 0) {
        begin_file(upload, OR_DEFAULT(upload->path, event->filename));
    } else if (event->kind == MULTIPART_BYTES && upload->phase == WRITING) {
        take_bytes(upload->call, event->bytes);
    } else if (event->kind == MULTIPART_PART_END && upload->phase == WRITING) {
        upload->phase = CLOSING;
        errand_end_feed(upload->call);
    }
    upload->has_form_ended = event->kind == MULTIPART_END;
}

static void advance(struct upload *upload, struct bytes *input) {
    struct call *call = upload->call;
    struct multipart_event event = {.kind = MULTIPART_PART};
    struct error err;
    if (call->buffer.len) buffer_consume(&call->buffer, errand_feed(call, buffer_bytes(&call->buffer)));
    while (event.kind != MULTIPART_MORE && !upload->has_form_ended) {
        if (!call_is_open(call) || call->buffer.len || upload->phase == CLOSING) return;
        if (multipart_next(upload->form, input, &event, &err) < 0)
            call_fail(call, &err);
        else
            take_event(upload, &event);
    }
    input->len = 0;
    if (upload->has_body_ended && require(call, upload->has_form_ended, "the form's closing boundary") &&
        require(call, upload->file_count, "a part named \"file\""))
        call_reply(call, 200, json_incref(upload->written));
}

static size_t on_body(struct call *call, struct bytes bytes) {
    struct upload *upload = call->state;
    struct bytes rest = bytes;
    if (!upload->form) return errand_feed(call, bytes);
    advance(upload, &rest);
    return bytes.len - rest.len;
}

static void on_body_end(struct call *call) {
    struct upload *upload = call->state;
    upload->has_body_ended = true;
    if (upload->form)
        advance(upload, &(struct bytes){0});
    else
        errand_end_feed(call);
}

static void on_free(struct call *call) {
    struct upload *upload = call->state;
    for (char **attribute = upload->attributes; *attribute; attribute++) free(*attribute);
    json_decref(upload->written);
    multipart_free(upload->form);
}

static int read_attributes(struct upload *upload, struct error *err) {
    size_t count = 0, skip = strlen(METADATA_HEADER);
    for (const struct http_header *header = http_headers(upload->call->exchange); header->name; header++) {
        char *attribute;
        if (strncasecmp(header->name, METADATA_HEADER, skip) != 0) continue;
        if (count == MAX_ATTRIBUTES)
            return error_set(err, E2BIG, "a file may have at most %d items of metadata", MAX_ATTRIBUTES);
        if (asprintf(&attribute, "%s=%s", header->name + skip, header->value) < 0)
            return error_no_memory(err);
        upload->attributes[count++] = attribute;
        for (; *attribute != '='; attribute++) *attribute = (char)tolower((unsigned char)*attribute);
    }
    return 0;
}

static void upload_files(struct call *call) {
    static const struct call_events events = {on_body, on_body_end, .on_free = on_free};
    const char *type = OR_DEFAULT(http_header(call->exchange, "Content-Type"), "");
    bool is_form = strncasecmp(type, "multipart/", strlen("multipart/")) == 0;
    struct upload *upload = call_attach(call, &events, sizeof *upload);
    struct error err = NO_MEMORY;
    if (!upload || !read_query(call, FIELDS(TEXT("path", &upload->path)))) return;
    if (!(upload->written = json_array()) || read_attributes(upload, &err) < 0 ||
        (is_form && !(upload->form = multipart_open(type, &err))))
        call_fail(call, &err);
    else if (!is_form)
        begin_file(upload, upload->path);
}

const struct route e2b_transfer_routes[] = {
    {"GET", "/files", download, .access = FOR_SIGNATURE, NEEDS_VM},
    {"POST", "/files", upload_files, .access = FOR_SIGNATURE, NEEDS_VM},
    {0},
};
