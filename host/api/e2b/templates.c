/* E2B's routes for an owner's templates and their tags. */
#include "host/api/e2b/paging.h"
#include "host/api/e2b/template_call.h"
#include "host/api/e2b/template_shapes.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/service/builds/catalogue.h"
#include "host/service/keepsakes.h"
#include "host/store/values.h"
#include <string.h>

#define PAGE_ITEMS 100
#define SHARING "public templates; keys with one owner share theirs"

/* ---- Templates ---- */

static json_t *describe_template(const void *template) {
    return e2b_template(template);
}

static void list(struct call *call, uint64_t default_limit) {
    struct paging paging = {0};
    const char *id;
    json_t *template;
    json_object_foreach(json_object_get(call->service->yard->templates, call->caller.owner), id, template) {
        paging_add(&paging, (struct page_item){number_at(template, "created_ms"), id, template});
    }
    paging_reply(&paging, call, default_limit, describe_template);
}

static void list_all(struct call *call) {
    list(call, MAX_COUNT);
}

static void list_page(struct call *call) {
    list(call, PAGE_ITEMS);
}

static void describe(struct call *call) {
    const json_t *template = call_template(call);
    if (template) call_reply(call, 200, e2b_template(template));
}

static void describe_with_builds(struct call *call) {
    const json_t *template = call_template(call);
    if (!template) return;
    json_t *reply = e2b_template(template), *builds = json_array(), *record;
    const char *id;
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        json_array_insert_new(builds, 0, e2b_build(template, record));
    }
    json_object_set_new(reply, "builds", builds);
    call_reply(call, 200, reply);
}

static bool is_served(const struct call *call, const char *name) {
    struct kiln_sandbox_options options = {sizeof options, .image = name};
    kiln_error unused;
    service_apply_terms(call->service, &options);
    return kiln_sandbox_measure(call->service->broker, &options, &unused) == 0;
}

/* Whatever a sandbox can be made from has an alias. */
static void look_up_alias(struct call *call) {
    const struct yard *yard = call->service->yard;
    const char *owner = call->caller.owner, *name = call->segments[0];
    struct error err;
    const json_t *own = template_need(yard, owner, name, &err);
    if (own && strchr(name, ':') && !template_resolve(yard, owner, name, &err)) own = NULL;
    own = OR_DEFAULT(keepsake_find(call->service, owner, name), own);
    if (own || is_served(call, name))
        call_reply(call, 200,
                   json_pack("{ss sb}", "templateID", own ? text_or_null(own, "id") : name, "public", !own));
    else
        call_fail(call, &err);
}

static void remove_template(struct call *call) {
    struct yard *yard = call->service->yard;
    const char *name = call->segments[0];
    json_t *keepsake = keepsake_find(call->service, call->caller.owner, name),
           *template = template_find(yard, call->caller.owner, name);
    struct title title;
    struct error err;
    void *promise;
    if (!keepsake && !template)
        call_refuse(call, ENOENT, "there is no template or snapshot of yours called \"%.200s\"", name);
    else if (!keepsake && title_parse_name(&title, name, &err) < 0)
        call_fail(call, &err);
    else if (!(promise = call_promise(call, 204, NULL)))
        return;
    else if (keepsake)
        keepsake_remove(call->service, keepsake, call->caller.name, call_on_stored, promise);
    else
        template_remove(yard, template, call->caller.name, call_on_stored, promise);
}

/* ---- A template's builds ---- */

/* Whether the query leaves that parameter out, or has the word in one of its lists. */
static bool is_asked_for(const struct call *call, const char *name, const char *wanted) {
    bool is_given = false;
    for (const struct http_header *parameter = http_queries(call->exchange); parameter->name; parameter++) {
        for (const char *word = parameter->value; strcmp(parameter->name, name) == 0 && *word;
             word += *word == ',') {
            size_t len = strcspn(word, ",");
            if (len == strlen(wanted) && strncasecmp(word, wanted, len) == 0) return true;
            is_given = true;
            word += len;
        }
    }
    return !is_given;
}

static bool passes(const struct call *call, const json_t *build) {
    const json_t *tags = json_object_get(build, "tags");
    bool has_tag = !http_query(call->exchange, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++)
        has_tag |= is_asked_for(call, "tags", json_string_value(json_array_get(tags, i)));
    return has_tag && is_asked_for(call, "statuses", text_or_null(build, "status"));
}

static json_t *hand_over(const void *build) {
    return json_incref((json_t *)build);
}

static void list_builds(struct call *call) {
    const json_t *template = call_template(call);
    if (!template) return;
    json_auto_t *builds = json_array();
    struct paging paging = {0};
    const char *id;
    json_t *record;
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        json_t *build = e2b_build(template, record);
        if (json_array_append_new(builds, build) < 0)
            paging.is_short_of_memory = true;
        else if (passes(call, build))
            paging_add(&paging, (struct page_item){number_at(record, "created_ms"), id, build});
    }
    paging_reply(&paging, call, PAGE_ITEMS, hand_over);
}

/* ---- Tags ---- */

static void list_tags(struct call *call) {
    const json_t *template = call_template(call);
    if (!template) return;
    json_t *tags = json_array(), *assignment;
    const char *tag;
    json_object_foreach(json_object_get(template, "tags"), tag, assignment) {
        json_array_append_new(tags, json_pack("{ss ss so}", "tag", tag, "buildID",
                                              text_or_null(assignment, "build"), "createdAt",
                                              value_of_time(number_at(assignment, "assigned_ms"))));
    }
    call_reply(call, 200, tags);
}

/* Returns NULL, having answered, unless the body has tags and the name of a template of the caller's. */
static json_t *read_tags(struct call *call, const char *member, const char **name) {
    json_t *words = NULL, *tags = NULL;
    struct error err;
    if (!READ_BODY(call, TEXT(member, name), WORDS("tags", &words)) || !require(call, *name, member) ||
        !require(call, json_array_size(words), "at least one tag"))
        return NULL;
    if (!template_need(call->service->yard, call->caller.owner, *name, &err) ||
        !(tags = tags_parse(words, "", &err)))
        call_fail(call, &err);
    return tags;
}

static void assign_tags(struct call *call) {
    struct yard *yard = call->service->yard;
    const char *target = NULL;
    json_auto_t *tags = read_tags(call, "target", &target);
    struct error err;
    if (!tags) return;
    const json_t *record = template_resolve(yard, call->caller.owner, target, &err);
    void *promise;
    if (!record)
        call_fail(call, &err);
    else if ((promise = call_promise(
                  call, 201, json_pack("{sO ss}", "tags", tags, "buildID", text_or_null(record, "id")))))
        template_assign_tags(yard, template_find(yard, call->caller.owner, target), record, tags,
                             call->caller.name, call_on_stored, promise);
}

static void remove_tags(struct call *call) {
    struct yard *yard = call->service->yard;
    const char *name = NULL;
    json_auto_t *tags = read_tags(call, "name", &name);
    struct title title;
    struct error err;
    void *promise;
    if (!tags) return;
    if (title_parse_name(&title, name, &err) < 0)
        call_fail(call, &err);
    else if ((promise = call_promise(call, 204, NULL)))
        template_remove_tags(yard, template_find(yard, call->caller.owner, name), tags, call->caller.name,
                             call_on_stored, promise);
}

const struct route e2b_template_routes[] = {
    {"GET", "/templates", list_all, .access = FOR_KEYS, .locus = ALL_PAGES},
    {"GET", "/v2/templates", list_page, .access = FOR_KEYS, .locus = ALL_PAGES},
    {"GET", "/templates/aliases/*", look_up_alias, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"POST", "/templates/tags", assign_tags, .access = FOR_KEYS, TAKES_JSON, .locus = AT_TEMPLATE},
    {"DELETE", "/templates/tags", remove_tags, .access = FOR_KEYS, TAKES_JSON, .locus = AT_TEMPLATE},
    {"GET", "/templates/*", describe_with_builds, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"GET", "/v2/templates/*", describe, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"DELETE", "/templates/*", remove_template, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"GET", "/templates/*/builds", list_builds, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"GET", "/templates/*/tags", list_tags, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"GET", "/templates/*/tags/**", .missing = "the history of tags; list a template's tags or its builds"},
    {"PATCH", "/templates/*", .missing = SHARING},
    {"PATCH", "/v2/templates/*", .missing = SHARING},
    {"POST", "/templates**",
     .missing = "builds by a local Docker; use Template.build or `e2b template create`"},
    {"POST", "/v2/templates", .missing = "that generation of builds; use an SDK of version 2.7.0 or later"},
    {0},
};
