#include "host/cli/remote/progress.h"

#include "host/cli/remote/show.h"
#include "protocol/base/io.h"

static void draw(struct progress *progress) {
    progress->drawn_ms = monotonic_ms();
    double bytes = (double)progress->bytes, total = (double)progress->total_bytes;
    double seconds = (double)MAX(progress->drawn_ms - progress->began_ms, 1) / 1000;
    struct phrase share = {""};
    if (total > 0)
        share =
            phrase_of("%s %3d%%  ", phrase_of_share(bytes, total).text, (int)(100 * MIN(bytes / total, 1)));
    fprintf(stderr, "\r%s%s  %s/s\033[K", share.text, phrase_of_bytes(progress->bytes).text,
            phrase_of_bytes((uint64_t)(bytes / seconds)).text);
}

void progress_set(struct progress *progress, uint64_t bytes) {
    progress->bytes = progress->earlier_bytes + bytes;
    if (!progress->began_ms) progress->began_ms = monotonic_ms();
    if (progress->is_shown && monotonic_ms() - progress->drawn_ms >= PROGRESS_TICK_MS) draw(progress);
}

void progress_end(struct progress *progress, bool is_complete) {
    if (!progress->drawn_ms) return;
    if (is_complete) progress->total_bytes = progress->bytes;
    draw(progress);
    fputc('\n', stderr);
}
