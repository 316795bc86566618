#include "host/service/builds/catalogue.h"

#include "host/disk/members.h"
#include "host/service/builds/build.h"
#include "host/service/builds/janitor.h"
#include "host/service/keepsakes.h"
#include "host/service/licence.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define DOCUMENT_FORMAT 1
#define MAX_OWN_TEMPLATES 1000
#define MAX_ALL_TEMPLATES 20000
#define IDLE_RECORDS_KEPT 50 /* of builds that are not under way, and that no tag names */
#define ID_PREFIX "tpl"
#define ID_DIGITS 17
#define LISTED_TAGS_BYTES 180

/* ---- Finding ---- */

static json_t *find(const struct yard *yard, const char *owner, const char *name) {
    json_t *own = json_object_get(yard->templates, owner), *template = json_object_get(own, name);
    const char *id;
    if (template) return template;
    json_object_foreach(own, id, template) {
        if (says(template, "name", name)) return template;
    }
    return NULL;
}

json_t *template_find(const struct yard *yard, const char *owner, const char *text) {
    struct title title;
    struct error unused;
    return title_parse(&title, text, &unused) < 0 ? NULL : find(yard, owner, title.name);
}

json_t *template_need(const struct yard *yard, const char *owner, const char *text, struct error *err) {
    json_t *template = template_find(yard, owner, text);
    if (!template) error_format(err, ENOENT, "there is no template of yours called \"%.200s\"", text);
    return template;
}

bool template_is_listed(const struct yard *yard, const json_t *template) {
    return json_object_get(json_object_get(yard->templates, text_or_null(template, "owner")),
                           text_or_null(template, "id"));
}

json_t *template_tagged(const json_t *template, const char *tag) {
    const char *id = text_or_null(json_object_get(json_object_get(template, "tags"), tag), "build");
    return id ? json_object_get(json_object_get(template, "builds"), id) : NULL;
}

static bool has_image(const json_t *record) {
    return flag_at(record, "has_image");
}

static void refuse_tag(const json_t *template, const char *wanted, struct error *err) {
    char list[LISTED_TAGS_BYTES + TITLE_TAG_BYTES + sizeof ", "] = "";
    size_t len = 0;
    const char *tag;
    json_t *unused;
    json_object_foreach(json_object_get(template, "tags"), tag, unused) {
        if (len < LISTED_TAGS_BYTES)
            len += (size_t)snprintf(list + len, sizeof list - len, "%s%s", len ? ", " : "", tag);
    }
    error_format(err, ENOENT, "the template %s has no finished build with the tag \"%s\"",
                 text_or_null(template, "name"), wanted);
    error_format_remedy(err, "%s%s", len ? "its tags are " : "build it, or wait for its build", list);
}

json_t *template_resolve(const struct yard *yard, const char *owner, const char *text, struct error *err) {
    struct title title;
    json_t *template = template_need(yard, owner, text, err);
    if (!template || title_parse(&title, text, err) < 0) return NULL;
    const char *tag = title.tag[0] ? title.tag : DEFAULT_TAG;
    json_t *record =
        OR_DEFAULT(template_tagged(template, tag), json_object_get(json_object_get(template, "builds"), tag));
    if (has_image(record)) return record;
    refuse_tag(template, tag, err);
    return NULL;
}

/* ---- Storing ---- */

struct filing {
    struct yard *yard;
    json_t *template;
    json_t *images, *logs; /* the ids of those to remove */
    yard_done *done;
    void *data;
};

static void file(struct yard *yard, json_t *template, clerk_done *done, void *data) {
    const char *id = text_or_null(template, "id");
    json_object_del(yard->spawned, id);
    if (template_is_listed(yard, template))
        clerk_put(yard->service->clerk, TEMPLATE_KIND, id, json_incref(template), done, data);
    else
        clerk_remove(yard->service->clerk, TEMPLATE_KIND, id, done, data);
}

/* Files go only once no stored document names them. After a failure they are left to the next start, and the
 * change is ordered again with no callback, which makes it wait for the database. */
static void on_filed(void *data, json_t *result, const struct error *failure) {
    (void)result;
    AUTO_FREE struct filing *filing = data;
    json_auto_t *template = filing->template, *images = filing->images, *logs = filing->logs;
    struct yard *yard = filing->yard;
    if (failure) file(yard, template, NULL, NULL);
    for (size_t i = 0; !failure && i < json_array_size(images); i++)
        janitor_remove_image(yard->janitor, json_string_value(json_array_get(images, i)));
    for (size_t i = 0; !failure && i < json_array_size(logs); i++)
        janitor_remove_log(yard->janitor, json_string_value(json_array_get(logs, i)));
    if (filing->done) filing->done(filing->data, failure);
    service_release(yard->service);
}

static bool is_tagged(const json_t *template, const char *id) {
    const char *tag;
    json_t *assignment;
    json_object_foreach(json_object_get(template, "tags"), tag, assignment) {
        if (says(assignment, "build", id)) return true;
    }
    return false;
}

static bool is_idle(const json_t *record) {
    return !has_image(record) && !says(record, "status", STATUS_BUILDING);
}

static void weed(struct filing *filing, size_t idle_kept) {
    json_t *records = json_object_get(filing->template, "builds"), *record;
    const char *id;
    void *place;
    size_t idle = 0;
    json_object_foreach(records, id, record) {
        if (has_image(record) && !is_tagged(filing->template, id)) {
            json_object_del(record, "has_image");
            json_array_append_new(filing->images, json_string(id));
        }
        idle += is_idle(record);
    }
    json_object_foreach_safe(records, place, id, record) {
        if (idle <= idle_kept || !is_idle(record)) continue;
        json_array_append_new(filing->logs, json_string(id));
        json_object_del(records, id);
        idle--;
    }
}

void template_store(struct yard *yard, json_t *template, yard_done *done, void *data) {
    struct filing *filing = malloc(sizeof *filing);
    if (!filing) {
        if (done) done(data, &NO_MEMORY);
        return;
    }
    *filing = (struct filing){yard, json_incref(template), json_array(), json_array(), done, data};
    weed(filing, template_is_listed(yard, template) ? IDLE_RECORDS_KEPT : 0);
    service_hold(yard->service);
    file(yard, template, on_filed, filing);
}

void template_count_spawn(struct yard *yard, const char *owner, const char *text) {
    json_t *template = template_find(yard, owner, text);
    if (!template) return;
    member_set_number(template, "spawn_count", number_at(template, "spawn_count") + 1);
    member_set_number(template, "spawned_ms", time_now_ms());
    json_object_set(yard->spawned, text_or_null(template, "id"), template);
}

void catalogue_store_counts(struct yard *yard) {
    const char *id;
    json_t *template;
    void *place;
    json_object_foreach_safe(yard->spawned, place, id, template) file(yard, template, NULL, NULL);
}

/* ---- Tags, and removal ---- */

static void audit(const struct yard *yard, const json_t *template, const char *actor, const char *action,
                  json_t *tags, const char *build) {
    audit_record(yard->service->clerk,
                 &(struct audit_event){
                     TEMPLATE_KIND, text_or_null(template, "owner"), actor,
                     .text = text_or_null(template, "name"),
                     .detail = json_pack("{ss sO* ss*}", "action", action, "tags", tags, "build", build)});
}

void template_remove(struct yard *yard, json_t *template, const char *actor, yard_done *done, void *data) {
    static const struct error removed = {ECANCELED, "its template was deleted", ""};
    json_auto_t *held = json_incref(template);
    audit(yard, template, actor, "remove", NULL, NULL);
    json_object_del(json_object_get(yard->templates, text_or_null(template, "owner")),
                    text_or_null(template, "id"));
    yard->template_count--;
    json_object_clear(json_object_get(template, "tags"));
    builds_cancel(yard, template, &removed);
    template_store(yard, held, done, data);
}

static void add_to_set(json_t *set, const json_t *tags) {
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_object_set_new(set, json_string_value(json_array_get(tags, i)), json_null());
}

/* Those that unfinished builds are to get count too. */
static int check_room_for_tags(const json_t *template, const json_t *tags, struct error *err) {
    json_auto_t *all = json_copy(json_object_get(template, "tags")) ?: json_object();
    const char *id;
    json_t *record;
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        if (!json_object_get(record, "finished_ms")) add_to_set(all, json_object_get(record, "tags"));
    }
    size_t count = json_object_size(all);
    add_to_set(all, tags);
    if (json_object_size(all) <= MAX(count, MAX_TAGS)) return 0;
    error_format(err, EINVAL, "a template may have at most %d tags", MAX_TAGS);
    return error_remedy(err, "remove some");
}

/* A tag that was assigned after `since_ms` stays where it is. */
static void move_tags(json_t *template, const json_t *record, const json_t *tags, int64_t since_ms) {
    json_t *present = json_object_get(template, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (number_at(json_object_get(present, tag), "assigned_ms") <= since_ms)
            json_object_set_new(present, tag,
                                json_pack("{ss sI}", "build", text_or_null(record, "id"), "assigned_ms",
                                          (json_int_t)since_ms));
    }
}

/* Each change comes after the last, even if the clock has been put back. */
static int64_t touch(json_t *template) {
    int64_t now_ms = MAX(time_now_ms(), number_at(template, "updated_ms") + 1);
    member_set_number(template, "updated_ms", now_ms);
    return now_ms;
}

void template_assign_tags(struct yard *yard, json_t *template, const json_t *record, json_t *tags,
                          const char *actor, yard_done *done, void *data) {
    struct error err;
    if (check_room_for_tags(template, tags, &err) < 0) {
        done(data, &err);
        return;
    }
    move_tags(template, record, tags, touch(template));
    audit(yard, template, actor, "tag", tags, text_or_null(record, "id"));
    template_store(yard, template, done, data);
}

void template_remove_tags(struct yard *yard, json_t *template, json_t *tags, const char *actor,
                          yard_done *done, void *data) {
    if (texts_have(tags, DEFAULT_TAG)) {
        done(data, &(struct error){EINVAL, "the tag \"" DEFAULT_TAG "\" cannot be removed",
                                   "assign it to another build, or delete the template"});
        return;
    }
    for (size_t i = 0; i < json_array_size(tags); i++)
        json_object_del(json_object_get(template, "tags"), json_string_value(json_array_get(tags, i)));
    touch(template);
    audit(yard, template, actor, "untag", tags, NULL);
    template_store(yard, template, done, data);
}

/* ---- Builds' records ---- */

void record_set_status(json_t *template, json_t *record, const char *status) {
    int64_t now_ms = touch(template);
    json_object_set_new(record, "status", json_string(status));
    member_set_number(record, "updated_ms", now_ms);
    if (strcmp(status, STATUS_BUILDING) != 0) member_set_number(record, "finished_ms", now_ms);
}

void record_succeed(json_t *template, json_t *record) {
    record_set_status(template, record, STATUS_READY);
    json_object_set_new(record, "has_image", json_true());
    move_tags(template, record, json_object_get(record, "tags"), number_at(record, "created_ms"));
}

void record_fail(json_t *template, json_t *record, const char *message, const char *step) {
    record_set_status(template, record, STATUS_ERROR);
    json_object_set_new(record, "reason",
                        json_pack("{so ss*}", "message", value_of_text(message), "step", step));
}

static int enrol(struct yard *yard, json_t *template, struct error *err) {
    const char *owner = text_or_null(template, "owner");
    if (!json_object_get(yard->templates, owner)) json_object_set_new(yard->templates, owner, json_object());
    if (json_object_set(json_object_get(yard->templates, owner), text_or_null(template, "id"), template) < 0)
        return error_no_memory(err);
    yard->template_count++;
    return 0;
}

static int check_new_name(const struct yard *yard, const char *owner, const char *name, struct error *err) {
    if (keepsake_find(yard->service, owner, name)) {
        error_format(err, EEXIST, "you have a snapshot called \"%s\"", name);
        return error_remedy(err, "delete it, or give the template another name");
    }
    if (json_object_size(json_object_get(yard->templates, owner)) < MAX_OWN_TEMPLATES &&
        yard->template_count < MAX_ALL_TEMPLATES)
        return 0;
    error_format(err, EAGAIN, "the server keeps at most %d templates for each owner, and %d in all",
                 MAX_OWN_TEMPLATES, MAX_ALL_TEMPLATES);
    return error_remedy(err, "delete some");
}

static json_t *add_template(struct yard *yard, const char *owner, const char *name, struct error *err) {
    char id[sizeof ID_PREFIX + ID_DIGITS] = ID_PREFIX;
    if (check_new_name(yard, owner, name, err) < 0 ||
        random_text(id + strlen(ID_PREFIX), ID_DIGITS + 1, err) < 0)
        return NULL;
    json_auto_t *template =
        json_pack("{si ss ss ss sI s{} s{}}", "format", DOCUMENT_FORMAT, "id", id, "owner", owner, "name",
                  name, "created_ms", (json_int_t)time_now_ms(), "tags", "builds");
    *err = NO_MEMORY;
    return !template || enrol(yard, template, err) < 0 ? NULL : template;
}

static int draw_build_id(char id[static BUILD_ID_BYTES + 1], struct error *err) {
    static const char shape[] = "........-....-4...-8...-............";
    if (random_text(id, BUILD_ID_BYTES + 1, err) < 0) return -1;
    for (size_t i = 0; i < BUILD_ID_BYTES; i++)
        if (shape[i] != '.') id[i] = shape[i];
    return 0;
}

json_t *record_add(struct yard *yard, const char *owner, const struct build_wishes *wishes, json_t **template,
                   struct error *err) {
    struct title title;
    char id[BUILD_ID_BYTES + 1];
    if (yard_check_open(yard, err) < 0 || title_parse(&title, wishes->name, err) < 0) return NULL;
    json_auto_t *tags = tags_parse(wishes->tags, title.tag, err);
    if (!tags || draw_build_id(id, err) < 0) return NULL;
    if (json_array_size(tags) == 0) json_array_append_new(tags, json_string(DEFAULT_TAG));
    *template = find(yard, owner, title.name);
    if (check_room_for_tags(*template, tags, err) < 0 ||
        (!*template && !(*template = add_template(yard, owner, title.name, err))))
        return NULL;

    json_int_t now_ms = touch(*template);
    json_t *record =
        json_pack("{ss ss sI sI sO sI sI sI}", "id", id, "status", STATUS_WAITING, "created_ms", now_ms,
                  "updated_ms", now_ms, "tags", tags, "cpus", (json_int_t)wishes->cpus, "memory_bytes",
                  (json_int_t)wishes->memory_bytes, "free_bytes", (json_int_t)wishes->free_bytes);
    member_set_number(*template, "build_count", number_at(*template, "build_count") + 1);
    *err = NO_MEMORY;
    return json_object_set_new(json_object_get(*template, "builds"), id, record) < 0 ? NULL : record;
}

/* ---- Loading ---- */

static void fail_unfinished(struct yard *yard, json_t *template) {
    char words[WORDS_BYTES];
    const char *id;
    json_t *record;
    failure_word(words, &BUILD_CUT_SHORT);
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        if (!says(record, "status", STATUS_BUILDING)) continue;
        record_fail(template, record, words, NULL);
        build_audit_end(yard, record);
        file(yard, template, NULL, NULL);
    }
}

int catalogue_load(struct yard *yard, struct error *err) {
    json_auto_t *stored = clerk_load(yard->service->clerk, TEMPLATE_KIND, err);
    size_t i;
    json_t *template;
    if (!stored) return -1;
    json_array_foreach(stored, i, template) {
        if (number_at(template, "format") != DOCUMENT_FORMAT || !text_or_null(template, "id") ||
            !text_or_null(template, "owner") || !text_or_null(template, "name")) {
            error_format(err, ENOTSUP, "the database has a template that this kiln cannot read");
            return error_remedy(err, "use the kiln that wrote it, or a later one");
        }
        if (enrol(yard, template, err) < 0) return -1;
        fail_unfinished(yard, template);
    }
    return 0;
}
