/* Cuts a list into pages. A page's token names its last item's place, and so stays good when items go. */
#pragma once

#include "host/api/call.h"

struct page_item {
    int64_t time_ms;
    const char *id;
    const void *subject;
};

struct paging {
    struct buffer items;
    bool is_short_of_memory;
};

void paging_add(struct paging *paging, struct page_item item);
/* Answers by the query's limit, nextToken and order; newest first by default. Frees the items. */
void paging_reply(struct paging *paging, struct call *call, uint64_t default_limit,
                  json_t *(*describe)(const void *subject));
/* Answers with one page out of those that the nodes have given, by name. */
void paging_merge(struct call *call, json_t *pages);
