#include "guest/network/names.h"

#include "guest/network/own.h"
#include "protocol/base/list.h"
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAMES 8192 /* beyond that the least used is forgotten */

struct known {
    const char *name;
    uint32_t ip4;
    struct list by_use;
    char text[];
};

static void *by_name, *by_address;
static struct list by_use = {&by_use, &by_use};
static uint32_t count, next_number;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct known *)a)->name, ((const struct known *)b)->name);
}

static int compare_addresses(const void *a, const void *b) {
    return (int)(((const struct known *)a)->ip4 - ((const struct known *)b)->ip4);
}

static void forget(struct known *entry) {
    tdelete(entry, &by_name, compare_names);
    tdelete(entry, &by_address, compare_addresses);
    list_remove(&entry->by_use);
    count--;
    free(entry);
}

/* Takes what tfind gave. */
static struct known *use(struct known *const *found) {
    if (!found) return NULL;
    list_remove(&(*found)->by_use);
    list_append(&by_use, &(*found)->by_use);
    return *found;
}

uint32_t names_address_of(const char *name) {
    struct known *entry = use(tfind(&(struct known){.name = name}, &by_name, compare_names));
    if (entry) return entry->ip4;
    if (count == MAX_NAMES) forget(CONTAINER_OF(by_use.next, struct known, by_use));
    size_t size = strlen(name) + 1;
    if (!(entry = calloc(1, sizeof *entry + size))) return 0;
    entry->name = memcpy(entry->text, name, size);
    do entry->ip4 = OWN_IP4 + 1 + next_number++ % NAMED_IP4_COUNT;
    while (tfind(entry, &by_address, compare_addresses));
    count++;
    list_append(&by_use, &entry->by_use);
    if (tsearch(entry, &by_name, compare_names) && tsearch(entry, &by_address, compare_addresses))
        return entry->ip4;
    forget(entry);
    return 0;
}

bool names_cover(uint32_t ip4) {
    return ip4 - (OWN_IP4 + 1) < NAMED_IP4_COUNT;
}

const char *names_at(uint32_t ip4) {
    const struct known *entry = use(tfind(&(struct known){.ip4 = ip4}, &by_address, compare_addresses));
    return entry ? entry->name : NULL;
}
