/* Gathers output on the loop, so that what gives way never reaches the database at all. */
#include "host/loop/handles.h"
#include "host/store/order.h"
#include "host/store/output.h"
#include <string.h>

#define PROMPT_MS 200
/* After a large flush the next one waits longer, so that a flood costs the disk about a MiB a second. */
#define DELAY_MS_PER_KIB 1
#define LONGEST_DELAY_MS 2000
#define MOST_GATHERED_BYTES (2 * MIB)
/* With this much ordered, output that can wait does, since a sandbox's start would queue behind it. */
#define BUSY_BYTES (2 * MIB)
#define PATIENCE_MS 15000        /* longer than the database waits for a lock */
#define MOST_OFFSET (1ULL << 60) /* a guest can claim to have dropped any amount */

struct transcript {
    struct clerk *clerk;
    uint64_t job;
    struct passage gathered;
    uint64_t seen_bytes, delay_ms;
    struct alarm *alarm; /* only while there is something to flush */

    size_t orders;             /* under way; a closed transcript lasts until there are none */
    uint64_t written[STRANDS]; /* where the orders that have ended reach */
    bool has_written_head, is_stuck, is_closed;
    void (*on_safer)(void *data); /* of a closed one, runs once */
    void *data;
    struct alarm *patience; /* only while someone waits for a write */
    struct veil *veil;      /* only if the sandbox has secrets */
    char sandbox[];
};

/* What output passes through before it is gathered. */
struct veil {
    struct mask *mask;
    struct mask_stream streams[STRANDS];
    uint64_t ends[STRANDS]; /* of what the streams hold */
};

struct output_order {
    struct order order;
    const char *sandbox;
    uint64_t job, cap_bytes;
    struct passage passage;
    struct transcript *transcript; /* only for the loop */
    bool completes_head;
};

/* ---- What is safe ---- */

static void tell_watcher(struct transcript *transcript) {
    void (*on_safer)(void *data) = transcript->is_closed ? TAKE(transcript->on_safer) : transcript->on_safer;
    if (on_safer) on_safer(transcript->data);
}

static void on_patience_over(void *data) {
    struct transcript *transcript = data;
    transcript->is_stuck = true;
    tell_watcher(transcript);
}

static void begin_waiting(struct transcript *transcript) {
    if (transcript->patience || !transcript->on_safer) return;
    transcript->patience = alarm_open(clerk_loop(transcript->clerk), on_patience_over, transcript);
    if (transcript->patience) alarm_set(transcript->patience, PATIENCE_MS);
}

static void free_when_idle(struct transcript *transcript) {
    if (transcript->orders > 0) return;
    tell_watcher(transcript);
    alarm_close(&transcript->patience);
    free(transcript);
}

static void end_order(struct transcript *transcript) {
    transcript->orders--;
    transcript->is_stuck = false;
    alarm_close(&transcript->patience);
    if (transcript->orders > 0 || transcript->alarm) begin_waiting(transcript);
    (transcript->is_closed ? free_when_idle : tell_watcher)(transcript);
}

void transcript_watch(struct transcript *transcript, void (*on_safer)(void *data), void *data) {
    if (!transcript) return;
    transcript->on_safer = on_safer;
    transcript->data = data;
}

uint64_t transcript_safe_offset(const struct transcript *transcript, enum kiln_output output) {
    if (!transcript) return UINT64_MAX;
    uint64_t end = strand_end(&transcript->gathered.strands[output == KILN_STDERR]);
    if (transcript->is_stuck) return end;
    uint64_t cap_bytes = clerk_output_bytes(transcript->clerk),
             tail_bytes = cap_bytes - output_head_bytes(cap_bytes);
    uint64_t before_tail = transcript->has_written_head ? end - MIN(end, tail_bytes) : 0;
    return MAX(transcript->written[output == KILN_STDERR], before_tail);
}

/* A longer tail is all written anyway: one passage while the next is gathered. */
uint64_t transcript_unsafe_bytes(const struct clerk *clerk) {
    uint64_t cap_bytes = clerk_output_bytes(clerk);
    return MIN(cap_bytes - output_head_bytes(cap_bytes), 2 * MOST_GATHERED_BYTES);
}

/* ---- Gathering ---- */

static void store_output(struct order *order, struct database *database) {
    const struct output_order *output = (struct output_order *)order;
    int64_t event = output_find_event(database, output->sandbox, output->job);
    if (event) output_store(database, event, &output->passage, output->cap_bytes);
}

static void free_output(struct order *order, const struct error *failure) {
    (void)failure;
    struct output_order *output = (struct output_order *)order;
    struct transcript *transcript = output->transcript;
    for (int i = 0; i < STRANDS; i++)
        transcript->written[i] = MAX(transcript->written[i], strand_end(&output->passage.strands[i]));
    transcript->has_written_head |= output->completes_head;
    passage_clear(&output->passage);
    end_order(transcript);
}

static size_t memory_of(const struct passage *passage) {
    return passage->strands[0].bytes.capacity + passage->strands[1].bytes.capacity + passage->turns.capacity;
}

/* The emptied passage still says how much was printed. */
static void give_way(struct transcript *transcript) {
    static const struct error behind = {EAGAIN, "the database is behind, so some output is left out", ""};
    passage_clear(&transcript->gathered);
    clerk_complain(transcript->clerk, &behind);
}

static void order_gathered(struct transcript *transcript) {
    static const struct order_kind storing = {.carry_out = store_output, .finish = free_output};
    struct clerk *clerk = transcript->clerk;
    if (clerk_is_behind(clerk)) give_way(transcript);
    struct output_order *output = order_make(clerk, &storing, sizeof *output, NULL, NULL);
    if (!output) {
        passage_clear(&transcript->gathered);
        return;
    }
    output->sandbox = order_keep(&output->order, transcript->sandbox);
    output->job = transcript->job;
    output->cap_bytes = clerk_output_bytes(clerk);
    output->passage = passage_move(&transcript->gathered);
    output->transcript = transcript;
    output->completes_head = transcript->seen_bytes >= output_head_bytes(output->cap_bytes);
    transcript->orders++;
    output->order.weight_bytes += memory_of(&output->passage);
    transcript->delay_ms = MIN(passage_len(&output->passage) / KIB * DELAY_MS_PER_KIB, LONGEST_DELAY_MS);
    order_give(clerk, &output->order);
}

static void flush_gathered(struct transcript *transcript) {
    if (!transcript->alarm) return;
    alarm_close(&transcript->alarm);
    order_gathered(transcript);
}

static void on_due(void *data) {
    struct transcript *transcript = data;
    if (clerk_backlog_bytes(transcript->clerk) >= BUSY_BYTES)
        alarm_set(transcript->alarm, PROMPT_MS);
    else
        flush_gathered(transcript);
}

/* Makes room for a new passage. A guest decides how often, so this must not fill the queue. */
static void flush_early(struct transcript *transcript) {
    if (clerk_is_behind(transcript->clerk))
        give_way(transcript);
    else
        order_gathered(transcript);
}

static bool schedule(struct transcript *transcript) {
    if (transcript->alarm) return true;
    begin_waiting(transcript);
    transcript->alarm = alarm_open(clerk_loop(transcript->clerk), on_due, transcript);
    if (transcript->alarm) alarm_set(transcript->alarm, MAX(transcript->delay_ms, PROMPT_MS));
    return transcript->alarm;
}

static void gather(struct transcript *transcript, enum kiln_output from, uint64_t offset,
                   struct bytes bytes) {
    if (bytes.len == 0 || !schedule(transcript)) return;
    struct passage *gathered = &transcript->gathered;
    struct strand *strand = passage_strand(gathered, from);
    if (offset != strand_end(strand)) {
        if (passage_len(gathered) > 0) flush_early(transcript);
        strand->offset = offset;
    }
    if (passage_add(gathered, from, bytes) < 0) return;

    uint64_t cap_bytes = clerk_output_bytes(transcript->clerk), head_bytes = output_head_bytes(cap_bytes);
    bool was_in_head = transcript->seen_bytes < head_bytes;
    transcript->seen_bytes += bytes.len;
    size_t len = passage_len(gathered);
    if (!was_in_head) passage_drop(gathered, len - MIN(len, cap_bytes - head_bytes));
    bool has_left_head = was_in_head && transcript->seen_bytes >= head_bytes;
    if (has_left_head || passage_len(gathered) > MOST_GATHERED_BYTES) flush_early(transcript);
}

/* ---- Masking ---- */

static void pass_veil(struct transcript *transcript, enum kiln_output from, bool is_forced) {
    struct mask_stream *stream = &transcript->veil->streams[from == KILN_STDERR];
    struct bytes bytes = is_forced ? mask_stream_force(stream) : mask_stream_settled(stream);
    gather(transcript, from, transcript->veil->ends[from == KILN_STDERR] - stream->held.len, bytes);
    buffer_consume(&stream->held, bytes.len);
}

static void add_veiled(struct transcript *transcript, enum kiln_output from, uint64_t offset,
                       struct bytes bytes) {
    struct veil *veil = transcript->veil;
    int strand = from == KILN_STDERR;
    if (offset != veil->ends[strand]) pass_veil(transcript, from, true);
    struct buffer *gathered = &passage_strand(&transcript->gathered, from)->bytes;
    if (mask_stream_add(&veil->streams[strand], veil->mask, bytes, gathered) < 0) return;
    veil->ends[strand] = offset + bytes.len;
    pass_veil(transcript, from, false);
}

static void veil_free(struct veil *veil) {
    if (!veil) return;
    for (int i = 0; i < STRANDS; i++) buffer_free(&veil->streams[i].held);
    mask_release(veil->mask);
    free(veil);
}

/* ---- The whole ---- */

void transcript_add(struct transcript *transcript, enum kiln_output from, uint64_t offset,
                    struct bytes bytes) {
    if (!transcript || bytes.len == 0 || offset > MOST_OFFSET) return;
    struct mask *mask = transcript->veil ? NULL : clerk_mask(transcript->clerk, transcript->sandbox);
    if (mask && (transcript->veil = calloc(1, sizeof *transcript->veil)))
        transcript->veil->mask = mask_hold(mask);
    if (transcript->veil)
        add_veiled(transcript, from, offset, bytes);
    else if (!mask)
        gather(transcript, from, offset, bytes);
}

void transcript_flush(struct transcript *transcript) {
    if (!transcript) return;
    if (transcript->veil) {
        pass_veil(transcript, KILN_STDOUT, true);
        pass_veil(transcript, KILN_STDERR, true);
    }
    flush_gathered(transcript);
}

struct transcript *transcript_open(struct clerk *clerk, const char *sandbox, uint64_t job) {
    size_t size = strlen(sandbox) + 1;
    struct transcript *transcript = malloc(sizeof *transcript + size);
    if (!transcript) return NULL;
    *transcript = (struct transcript){.clerk = clerk, .job = job};
    memcpy(transcript->sandbox, sandbox, size);
    clerk_hold(clerk);
    return transcript;
}

static void on_synced(void *data, json_t *result, const struct error *failure) {
    (void)result, (void)failure;
    end_order(data);
}

void transcript_close_then(struct transcript *transcript, void (*on_safe)(void *data), void *data) {
    if (!transcript) {
        if (on_safe) on_safe(data);
        return;
    }
    transcript_watch(transcript, NULL, NULL);
    transcript_flush(transcript);
    veil_free(TAKE(transcript->veil));
    alarm_close(&transcript->patience);
    if (on_safe) {
        transcript->orders++;
        clerk_sync(transcript->clerk, on_synced, transcript);
    }
    transcript->is_closed = true;
    transcript_watch(transcript, on_safe, data);
    begin_waiting(transcript);
    clerk_release(transcript->clerk);
    free_when_idle(transcript);
}

void transcript_close(struct transcript *transcript) {
    transcript_close_then(transcript, NULL, NULL);
}
