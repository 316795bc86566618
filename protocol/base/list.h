/* An intrusive, circular, doubly linked list. A zeroed node is on no list; a head needs list_init. */
#pragma once

#include "protocol/base/macros.h"
#include <stdbool.h>

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *head) {
    head->prev = head->next = head;
}

static inline bool list_is_empty(const struct list *head) {
    return head->next == head;
}

static inline bool list_is_linked(const struct list *node) {
    return node->next;
}

/* Does nothing if the node is on a list already, so a list can serve as a set of things to do. */
static inline void list_append(struct list *head, struct list *node) {
    if (node->next) return;
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

/* Does nothing if the node is on no list. */
static inline void list_remove(struct list *node) {
    if (!node->next) return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    node->prev = node->next = NULL;
}

/* Returns the first node, taken off the list, or NULL. */
static inline struct list *list_pop(struct list *head) {
    struct list *first = head->next;
    if (first == head) return NULL;
    head->next = first->next;
    head->next->prev = head;
    first->prev = first->next = NULL;
    return first;
}

/* Makes `to` the head of all that `from` held, and empties `from`. */
static inline void list_move(struct list *from, struct list *to) {
    list_init(to);
    if (list_is_empty(from)) return;
    *to = *from;
    to->next->prev = to->prev->next = to;
    list_init(from);
}

/* Declares `item` and visits each element. The body may remove or free `item`, but no other element. */
#define LIST_EACH(type, item, head, member)                                                              \
    for (type *item = CONTAINER_OF((head)->next, type, member), *item##_next;                            \
         &item->member != (head) && (item##_next = CONTAINER_OF(item->member.next, type, member), true); \
         item = item##_next)
