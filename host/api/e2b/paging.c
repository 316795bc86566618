#include "host/api/e2b/paging.h"

#include "host/api/cluster/relay.h"
#include "host/api/fields.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define MAX_PAGE_ITEMS 1000

void paging_add(struct paging *paging, struct page_item item) {
    paging->is_short_of_memory |= buffer_append(&paging->items, &item, sizeof item) < 0;
}

static int compare(const void *first, const void *second, void *direction) {
    const struct page_item *one = first, *other = second;
    int by_time = (one->time_ms > other->time_ms) - (one->time_ms < other->time_ms);
    return *(const int *)direction * OR_DEFAULT(by_time, strcmp(one->id, other->id));
}

static bool read_token(const char *token, struct page_item *last) {
    char *end;
    last->time_ms = strtoll(token, &end, 10);
    last->id = end + 1;
    return end != token && *end == '_';
}

/* With each item's place, and with one item more, by which the other node knows that this page is not the
 * last. */
static void reply_to_node(struct call *call, const struct page_item *items, size_t count, uint64_t limit,
                          json_t *(*describe)(const void *subject)) {
    json_t *page = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(page, json_pack("{sI ss so}", "time_ms", items[i].time_ms, "id", items[i].id,
                                              "item", describe(items[i].subject)));
    call_reply(call, 200, json_pack("{sI so}", "limit", limit, "items", page));
}

static void reply(const struct paging *paging, struct call *call, uint64_t limit,
                  json_t *(*describe)(const void *subject)) {
    const char *token = NULL, *order = "desc";
    struct page_item last = {0};
    if (!read_query(call, FIELDS(COUNT_UP_TO(MAX_PAGE_ITEMS, "limit", &limit), TEXT("nextToken", &token),
                                 TEXT("order", &order))) ||
        !require(call, limit > 0, "a limit of at least 1") ||
        !require(call, !token || read_token(token, &last), "the nextToken of an earlier page") ||
        !require(call, strcmp(order, "asc") == 0 || strcmp(order, "desc") == 0, "an order of asc or desc"))
        return;
    struct page_item *items = (struct page_item *)paging->items.memory;
    size_t count = paging->items.len / sizeof *items, at = 0;
    int direction = order[0] == 'a' ? 1 : -1;
    if (count) qsort_r(items, count, sizeof *items, compare, &direction);
    while (token && at < count && compare(&items[at], &last, &direction) <= 0) at++;

    if (note_says(call, "gathers"))
        return reply_to_node(call, items + at, MIN(count - at, limit + 1), limit, describe);
    json_t *page = json_array();
    char next[128] = "";
    for (; at < count && limit > 0; at++, limit--) {
        json_array_append_new(page, describe(items[at].subject));
        snprintf(next, sizeof next, "%" PRId64 "_%s", items[at].time_ms, items[at].id);
    }
    call_reply_with(call, 200, HTTP_HEADERS({"X-Next-Token", at < count ? next : NULL}), page);
}

void paging_reply(struct paging *paging, struct call *call, uint64_t default_limit,
                  json_t *(*describe)(const void *subject)) {
    if (paging->is_short_of_memory)
        call_fail(call, &NO_MEMORY);
    else
        reply(paging, call, default_limit, describe);
    buffer_free(&paging->items);
}

static json_t *unwrap(const void *placed) {
    return json_incref(json_object_get(placed, "item"));
}

void paging_merge(struct call *call, json_t *pages) {
    struct paging paging = {0};
    int64_t limit = 1;
    const char *node;
    json_t *page;
    json_object_foreach(pages, node, page) {
        const json_t *items = json_object_get(page, "items");
        limit = MAX(limit, number_at(page, "limit"));
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *placed = json_array_get(items, i);
            paging_add(&paging,
                       (struct page_item){number_at(placed, "time_ms"), text_at(placed, "id"), placed});
        }
    }
    paging_reply(&paging, call, (uint64_t)limit, unwrap);
}
