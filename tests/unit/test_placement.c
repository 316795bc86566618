/* Placement, simulated: each node decides by itself, from figures as old as they are in a real cluster. */
#include "host/cluster/placement.h"
#include "protocol/base/macros.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define MAX_NODES 500
#define REPORT_MS_A_NODE 10

struct host {
    char name[32];
    unsigned room, cpus, used, reported;
    bool is_warm;
};

static struct host hosts[MAX_NODES];
static size_t host_count;

static void make_hosts(size_t count, unsigned room, unsigned cpus) {
    host_count = count;
    for (size_t i = 0; i < count; i++) {
        hosts[i] = (struct host){.room = room, cpus};
        snprintf(hosts[i].name, sizeof hosts[i].name, "node%zu", i);
    }
}

static uint64_t seed_of(uint64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%lu", number);
    return placement_seed("owner", text);
}

static size_t list_candidates(struct candidate *candidates, uint64_t seed) {
    for (size_t i = 0; i < host_count; i++) {
        const struct host *host = &hosts[i];
        candidates[i] = (struct candidate){host->name, (host->reported + 1.0) / host->room,
                                           host->reported + 1 > host->cpus, host->is_warm, true};
    }
    return placement_shortlist(candidates, host_count, seed);
}

static struct host *choose(uint64_t number) {
    struct candidate candidates[MAX_NODES];
    size_t listed = list_candidates(candidates, seed_of(number));
    return CONTAINER_OF(placement_choose(candidates, listed, host_count, seed_of(number))->name, struct host,
                        name);
}

/* The nodes report by turns. Returns how many sandboxes went to one that had no room. */
static unsigned fill(unsigned count, unsigned a_second) {
    unsigned refused = 0;
    for (uint64_t i = 0, reports = 0; i < count; i++) {
        for (; reports * REPORT_MS_A_NODE <= i * 1000 / a_second; reports++)
            hosts[reports % host_count].reported = hosts[reports % host_count].used;
        struct host *host = choose(i);
        ++*(host->used < host->room ? &host->used : &refused);
    }
    return refused;
}

static double fullest(void) {
    double most = 0;
    for (size_t i = 0; i < host_count; i++) most = MAX(most, (double)hosts[i].used / hosts[i].room);
    return most;
}

static void a_hundred_thousand_spread_evenly_on_stale_figures(void **state) {
    (void)state;
    make_hosts(500, 250, 64);
    for (size_t i = 0; i < host_count; i += 10) hosts[i].is_warm = true;
    assert_int_equal(fill(100000, 1000), 0);
    print_message("at a mean of 0.80 the fullest has %.2f\n", fullest());
    assert_true(fullest() < 0.96);
}

static void unequal_nodes_fill_alike_to_the_brim(void **state) {
    (void)state;
    make_hosts(100, 100, 32);
    for (size_t i = 0; i < host_count; i += 2) hosts[i].room = 300;
    unsigned refused = fill(19600, 100);
    print_message("up to 0.98 of the room, %u went to a full node\n", refused);
    assert_true(refused < 19600 / 100);
}

static void a_warm_node_is_preferred_until_its_cpus_are_taken(void **state) {
    (void)state;
    make_hosts(3, 100, 4);
    hosts[1].is_warm = true;
    assert_int_equal(fill(4, 1), 0);
    assert_int_equal(hosts[1].used, 4);
    hosts[1].reported = 4;
    assert_int_equal(fill(8, 1), 0);
    for (size_t i = 0; i < host_count; i++) assert_int_equal(hosts[i].used, 4);
}

static void the_last_room_is_found(void **state) {
    (void)state;
    make_hosts(500, 1, 1);
    for (size_t i = 0; i < host_count; i++) hosts[i].reported = i != 123;
    for (uint64_t i = 0; i < 100; i++) assert_ptr_equal(choose(i), &hosts[123]);
}

static void a_node_that_leaves_changes_only_its_own_keys(void **state) {
    (void)state;
    struct candidate before[MAX_NODES], after[MAX_NODES];
    make_hosts(20, 1, 1);
    for (uint64_t i = 0; i < 1000; i++) {
        host_count = 20;
        list_candidates(before, seed_of(i));
        host_count = 19;
        list_candidates(after, seed_of(i));
        assert_ptr_equal(after[0].name, before[before[0].name == hosts[19].name].name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_spread_evenly_on_stale_figures),
        cmocka_unit_test(unequal_nodes_fill_alike_to_the_brim),
        cmocka_unit_test(a_warm_node_is_preferred_until_its_cpus_are_taken),
        cmocka_unit_test(the_last_room_is_found),
        cmocka_unit_test(a_node_that_leaves_changes_only_its_own_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
