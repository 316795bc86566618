#include "host/store/secrets.h"

#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "host/store/keyring.h"
#include "host/store/secret_fields.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#define FORMAT 1
#define MOST_WAITING 4096

/* One owner's secrets. */
struct drawer {
    const struct secret_request *request;
    char folder[PATH_MAX], file[KEY_NAME_BYTES + 16];
    int lock;
    json_t *secrets;
};

static const char *const operators_fields[] = {"hosts", "header", "fetch", "revoke"};

static bool has_operators_fields(const json_t *object) {
    for (size_t i = 0; i < COUNT_OF(operators_fields); i++)
        if (json_object_get(object, operators_fields[i])) return true;
    return false;
}

const char *secret_reference(const json_t *secret) {
    return OR_DEFAULT(text_or_null(secret, "reference"), text_or_null(secret, "name"));
}

/* ---- The file ---- */

/* Its trouble must not pass for the request's. */
static int blame_store(struct error *err) {
    err->code = EIO;
    return -1;
}

static int drawer_read(struct drawer *drawer, struct error *err) {
    char path[PATH_MAX];
    json_auto_t *document = NULL;
    if (home_file_path(path, drawer->folder, drawer->file, err) < 0) return -1;
    if (document_load(&document, path, FORMAT, err) < 0) {
        if (err->code == ENOENT) return (drawer->secrets = json_array()) ? 0 : error_no_memory(err);
        if (err->code != EINVAL) return -1;
    } else if (json_is_array(json_object_get(document, "secrets"))) {
        drawer->secrets = json_incref(json_object_get(document, "secrets"));
        size_t sound = 0;
        while (sound < json_array_size(drawer->secrets) &&
               secret_check(json_array_get(drawer->secrets, sound), err) == 0)
            sound++;
        if (sound == json_array_size(drawer->secrets)) return 0;
    }
    /* The parser's own words would quote the file. */
    error_format(err, EINVAL, "%s is damaged", path);
    return error_remedy(err, "mend the file, or remove it and set the secrets again");
}

static int drawer_open(struct drawer *drawer, const char *home, struct error *err) {
    const char *owner = drawer->request->owner;
    if (owner && keyring_check_name(owner, err) < 0) return -1;
    snprintf(drawer->file, sizeof drawer->file, "%s%s.json", owner ? "owner-" : "local",
             OR_DEFAULT(owner, ""));
    enum secret_deed deed = drawer->request->deed;
    bool only_reads = deed == SECRET_LIST || deed == SECRET_GET || deed == SECRET_REVEAL;
    if (home_file_path(drawer->folder, home, SECRETS_FOLDER, err) < 0 ||
        (!only_reads && (drawer->lock = home_file_lock(drawer->folder, err)) < 0) ||
        drawer_read(drawer, err) < 0)
        return blame_store(err);
    return 0;
}

static int drawer_commit(struct drawer *drawer, struct error *err) {
    json_auto_t *document = json_pack("{si sO}", "format", FORMAT, "secrets", drawer->secrets);
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(2));
    if (!text) return error_no_memory(err);
    return home_file_replace(drawer->folder, drawer->file, text, err) < 0 ? blame_store(err) : 0;
}

static void drawer_close(struct drawer *drawer) {
    close_fd(&drawer->lock);
    json_decref(drawer->secrets);
}

/* Returns the place after the last if there is no such secret. */
static size_t drawer_find(const struct drawer *drawer, const char *name) {
    size_t place = 0;
    for (const json_t *secret; (secret = json_array_get(drawer->secrets, place)); place++)
        if (strcasecmp(text_or_null(secret, "name"), name) == 0 || says(secret, "id", name)) break;
    return place;
}

/* ---- Descriptions ---- */

static json_t *describe(const struct secret_request *request, const json_t *secret) {
    json_t *description =
        json_pack("{sO sO ss? sO? sO? sO? so so sb so sO? sO? sO?}", "id", json_object_get(secret, "id"),
                  "name", json_object_get(secret, "name"), "owner", request->owner, "version",
                  json_object_get(secret, "version"), "created", json_object_get(secret, "created"),
                  "updated", json_object_get(secret, "updated"), "metadata",
                  json_incref(json_object_get(secret, "metadata")) ?: json_object(), "placeholder",
                  json_sprintf(KILN_PLACEHOLDER("%s"), secret_reference(secret)), "randomized_placeholder",
                  text_or_null(secret, "reference") != NULL, "hosts",
                  json_incref(json_object_get(secret, "hosts")) ?: json_array(), "header",
                  json_object_get(secret, "header"), "fetch",
                  request->is_operator ? json_object_get(secret, "fetch") : NULL, "revoke",
                  request->is_operator ? json_object_get(secret, "revoke") : NULL);
    if (text_or_null(secret, "reference"))
        json_object_set(description, "reference", json_object_get(secret, "reference"));
    return description;
}

static json_t *describe_all(const struct drawer *drawer) {
    json_auto_t *all = json_array();
    for (size_t i = 0; i < json_array_size(drawer->secrets); i++)
        if (json_array_append_new(all, describe(drawer->request, json_array_get(drawer->secrets, i))) < 0)
            return NULL;
    return TAKE(all);
}

/* ---- Changes ---- */

static json_t *random_name(const char *prefix) {
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) < 0) return NULL;
    return json_sprintf("%s%016" PRIx64 "%016" PRIx64, prefix, bits[0], bits[1]);
}

static int add(struct drawer *drawer, struct error *err) {
    const struct secret_request *request = drawer->request;
    if (secret_check_name(request->name, err) < 0) return -1;
    if (json_array_size(drawer->secrets) >= SECRETS_PER_OWNER) {
        error_format(err, EDQUOT, "there are %d secrets already", SECRETS_PER_OWNER);
        return error_remedy(err, "remove one");
    }
    json_t *secret = json_pack("{so ss si so}", "id", random_name(SECRET_ID_PREFIX), "name", request->name,
                               "version", 0, "created", value_of_time(time_now_ms()));
    int failed = json_array_append_new(drawer->secrets, secret);
    if (!failed && flag_at(request->fields, "randomized_placeholder"))
        failed = json_object_set_new(secret, "reference", random_name(RANDOM_REFERENCE_PREFIX));
    return failed ? error_no_memory(err) : 0;
}

static int take_field(json_t *secret, const json_t *fields, const char *name) {
    json_t *field = json_object_get(fields, name);
    if (json_is_null(field)) json_object_del(secret, name);
    return field && !json_is_null(field) ? json_object_set(secret, name, field) : 0;
}

static int change(json_t *secret, const json_t *fields, struct error *err) {
    if (text_or_null(fields, "value")) {
        json_object_del(secret, "fetch");
        json_object_del(secret, "revoke");
    }
    int failed = take_field(secret, fields, "value") | take_field(secret, fields, "metadata");
    for (size_t i = 0; i < COUNT_OF(operators_fields); i++)
        failed |= take_field(secret, fields, operators_fields[i]);
    if (text_or_null(secret, "fetch")) json_object_del(secret, "value");

    json_int_t version = number_at(secret, "version");
    failed |= json_object_set_new(secret, "version", value_of_count((uint64_t)version + 1));
    failed |= json_object_set_new(secret, "updated",
                                  version ? value_of_time(time_now_ms())
                                          : json_incref(json_object_get(secret, "created")));
    return failed ? error_no_memory(err) : secret_check(secret, err);
}

static int check_request(const struct secret_request *request, const json_t *secret, struct error *err) {
    if (secret && request->deed == SECRET_CREATE)
        return error_set(err, EEXIST, "there is a secret named '%s' already", text_or_null(secret, "name"));
    if (!secret && request->deed != SECRET_CREATE && request->deed != SECRET_SET)
        return error_set(err, ENOENT, "there is no secret named '%.*s'", SECRET_NAME_BYTES, request->name);
    if (request->is_operator || request->deed == SECRET_GET) return 0;
    if (!has_operators_fields(secret) && !has_operators_fields(request->fields)) return 0;
    error_format(err, EPERM, "a secret with hosts or commands is the operator's to change");
    return error_remedy(err, "ask the operator to use `kiln secret`");
}

static int carry_out(struct drawer *drawer, json_t **result, struct error *err) {
    const struct secret_request *request = drawer->request;
    if (request->deed == SECRET_LIST || request->deed == SECRET_REVEAL) {
        *result = request->deed == SECRET_LIST ? describe_all(drawer) : json_incref(drawer->secrets);
        return 0;
    }
    size_t place = drawer_find(drawer, request->name);
    if (check_request(request, json_array_get(drawer->secrets, place), err) < 0) return -1;
    if (place == json_array_size(drawer->secrets) && add(drawer, err) < 0) return -1;

    json_t *secret = json_array_get(drawer->secrets, place);
    bool stores = request->deed != SECRET_GET && request->deed != SECRET_REMOVE;
    if (stores && change(secret, request->fields, err) < 0) return -1;
    *result = describe(request, secret);
    if (request->deed == SECRET_REMOVE) json_array_remove(drawer->secrets, place);
    return request->deed == SECRET_GET ? 0 : drawer_commit(drawer, err);
}

json_t *secrets_do(const char *home, const struct secret_request *request, struct error *err) {
    AUTO(drawer_close) struct drawer drawer = {.request = request, .lock = -1};
    json_auto_t *result = NULL;
    if (drawer_open(&drawer, home, err) < 0 || carry_out(&drawer, &result, err) < 0) return NULL;
    if (!result) *err = NO_MEMORY;
    return TAKE(result);
}

/* ---- Off the loop ---- */

struct errand {
    uv_work_t work;
    struct secret_request request;
    json_t *copies; /* which the request borrows from */
    json_t *result;
    struct error failure;
    secrets_done *done;
    void *data;
};

static size_t waiting;

static void on_work(uv_work_t *work) {
    struct errand *errand = work->data;
    errand->result = secrets_do(text_or_null(errand->copies, "home"), &errand->request, &errand->failure);
}

static void on_worked(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct errand *errand = work->data;
    waiting--;
    errand->done(errand->data, errand->result, errand->result ? NULL : &errand->failure);
    json_decref(errand->result);
    json_decref(errand->copies);
}

static json_t *copy_text(const char *text) {
    return text ? json_string_nocheck(text) : json_null();
}

int secrets_ask(uv_loop_t *loop, const char *home, const struct secret_request *request, secrets_done *done,
                void *data, struct error *err) {
    if (waiting >= MOST_WAITING) {
        error_format(err, EAGAIN, "too many requests are waiting for the secrets");
        return error_remedy(err, "try again in a moment");
    }
    json_auto_t *copies = json_pack("{so so so so}", "home", copy_text(home), "owner",
                                    copy_text(request->owner), "name", copy_text(request->name), "fields",
                                    request->fields ? json_deep_copy(request->fields) : json_null());
    struct errand *errand = copies ? malloc(sizeof *errand) : NULL;
    if (!errand) return error_no_memory(err);
    *errand = (struct errand){.work.data = errand, .request = *request, .done = done, .data = data};
    errand->request.owner = text_or_null(copies, "owner");
    errand->request.name = text_or_null(copies, "name");
    errand->request.fields = json_object_get(copies, "fields");
    errand->copies = TAKE(copies);
    waiting++;
    uv_queue_work(loop, &errand->work, on_work, on_worked);
    return 0;
}
