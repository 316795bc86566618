/* Ranks names by how few slips of the finger separate them from what was typed. */
#include "host/cli/suggest.h"

#include "protocol/base/text.h"
#include <ctype.h>
#include <string.h>

#define LONGEST_NAME 40

static bool alike(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Each added, dropped or changed letter is one edit, and so is a swap of neighbours. */
static size_t count_edits(const char *a, size_t a_len, const char *b, size_t b_len) {
    size_t edits[LONGEST_NAME + 1][LONGEST_NAME + 1] = {0};
    for (size_t i = 0; i <= a_len; i++) edits[i][0] = i;
    for (size_t j = 0; j <= b_len; j++) edits[0][j] = j;
    for (size_t i = 1; i <= a_len; i++) {
        for (size_t j = 1; j <= b_len; j++) {
            size_t changed = edits[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]);
            size_t added_or_dropped = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
            edits[i][j] = MIN(changed, added_or_dropped);
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                edits[i][j] = MIN(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[a_len][b_len];
}

void suggestion_offer(struct suggestion *suggestion, const char *name) {
    const char *typed = suggestion->typed;
    size_t typed_len = strlen(typed), name_len = strlen(name);
    if (typed_len > LONGEST_NAME || name_len > LONGEST_NAME) return;

    size_t distance = count_edits(typed, typed_len, name, name_len);
    bool is_part = typed_len >= 3 && (strstr(name, typed) || text_starts_with(typed, name));
    bool is_close = is_part || distance <= MAX(typed_len, name_len) / 3;
    if (!is_close || (suggestion->best && distance >= suggestion->distance)) return;
    suggestion->best = name;
    suggestion->distance = distance;
}
