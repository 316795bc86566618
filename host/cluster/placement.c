#include "host/cluster/placement.h"

#include "protocol/base/macros.h"
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* A node that is this full gains nothing by being warm, so that the last room is spread evenly. */
#define CROWDED 0.8

static uint64_t hash(const char *text, uint64_t seed) {
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

uint64_t placement_seed(const char *owner, const char *name) {
    return hash(name, hash(owner, 0));
}

size_t placement_shortlist(struct candidate *candidates, size_t count, uint64_t seed) {
    uint64_t scores[SHORTLIST_NODES + 1];
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        struct candidate next = candidates[i];
        uint64_t score = hash(next.name, seed);
        if (listed == SHORTLIST_NODES && score <= scores[listed - 1]) continue;
        size_t at = listed;
        candidates[i] = candidates[at];
        for (; at > 0 && scores[at - 1] < score; at--) {
            candidates[at] = candidates[at - 1];
            scores[at] = scores[at - 1];
        }
        candidates[at] = next;
        scores[at] = score;
        listed = MIN(listed + 1, SHORTLIST_NODES);
    }
    return listed;
}

static int rank(const struct candidate *candidate) {
    if (candidate->load > 1) return 0;
    if (candidate->load > CROWDED || candidate->is_busy) return 1;
    return 2 + candidate->has_image + candidate->is_warm;
}

static bool is_better(const struct candidate *one, const struct candidate *other) {
    return rank(one) != rank(other) ? rank(one) > rank(other) : one->load < other->load;
}

const struct candidate *placement_choose(const struct candidate *candidates, size_t listed, size_t count,
                                         uint64_t seed) {
    const struct candidate *best = candidates;
    for (size_t i = 1; i < listed; i++)
        if (is_better(&candidates[i], best)) best = &candidates[i];
    for (size_t i = 0; i < count && !rank(best); i++) {
        const struct candidate *other = &candidates[(seed % count + i) % count];
        if (rank(other)) best = other;
    }
    return best;
}
