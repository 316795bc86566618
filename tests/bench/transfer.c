/* File download and upload. Each is timed from the request to the word that it is complete. */
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "tests/bench/payload.h"
#include "tests/bench/peer.h"
#include "tests/bench/port.h"
#include <fcntl.h>

#define ROUNDS 5
#define PEER_BYTES (2 * MIB) /* it is too slow for the whole payload */
#define UPLOAD_PATH GUEST_FOLDER "/upload"

static struct box box;
static int peer, floor_fd;
static char host_path[PATH_MAX], host_copy_path[PATH_MAX];

static void kiln_download(size_t chunk_bytes) {
    (void)chunk_bytes;
    struct passage passage;
    payload_start_download(&box, &passage);
    payload_await(&passage);
}

static void kiln_upload(size_t chunk_bytes) {
    (void)chunk_bytes;
    struct passage passage;
    payload_start_upload(&box, UPLOAD_PATH, &passage);
    payload_await(&passage);
}

static void kiln_get(size_t chunk_bytes) {
    (void)chunk_bytes;
    bool is_done = false;
    struct kiln_file_options options = {.size = sizeof options,
                                        .path = PAYLOAD_PATH,
                                        .other_path = host_copy_path,
                                        .on_done = on_success,
                                        .data = &is_done};
    MUST(kiln_file_get, box.sandbox, &options, NULL);
    await(&is_done);
}

static void kiln_put(size_t chunk_bytes) {
    (void)chunk_bytes;
    box_put(&box, host_path, UPLOAD_PATH);
}

static void agent_download(size_t chunk_bytes) {
    peer_download(peer, PAYLOAD_PATH, PEER_BYTES, chunk_bytes);
}

static void agent_upload(size_t chunk_bytes) {
    peer_upload(peer, UPLOAD_PATH, PEER_BYTES, chunk_bytes);
}

#define BARE(name, task, path)                                                                    \
    static void name(size_t chunk_bytes) {                                                        \
        static uint8_t sink[PAYLOAD_BYTES];                                                       \
        floor_stream(floor_fd, &(struct floor_request){task, PAYLOAD_BYTES, chunk_bytes, {path}}, \
                     (task) == FLOOR_SEND ? sink : payload());                                    \
    }

BARE(bare_download, FLOOR_SEND, "")
BARE(bare_upload, FLOOR_RECEIVE, "")
BARE(bare_file_download, FLOOR_SEND, PAYLOAD_PATH)
BARE(bare_file_upload, FLOOR_RECEIVE, UPLOAD_PATH)

static struct contender {
    const char *series;
    void (*move)(size_t chunk_bytes);
    size_t len;
    size_t chunk_bytes; /* 0 if it has none to choose */
} contenders[] = {
    {"download.kiln", kiln_download, PAYLOAD_BYTES, 0},
    {"download.peer", agent_download, PEER_BYTES, 1},
    {"download.floor", bare_download, PAYLOAD_BYTES, 1},
    {"get.kiln", kiln_get, PAYLOAD_BYTES, 0},
    {"get.floor", bare_file_download, PAYLOAD_BYTES, 1},
    {"upload.kiln", kiln_upload, PAYLOAD_BYTES, 0},
    {"upload.peer", agent_upload, PEER_BYTES, 1},
    {"upload.floor", bare_upload, PAYLOAD_BYTES, 1},
    {"put.kiln", kiln_put, PAYLOAD_BYTES, 0},
    {"put.floor", bare_file_upload, PAYLOAD_BYTES, 1},
};

/* Removing the last upload also spares the next contender its write-back. */
static double rate_of(const struct contender *contender, size_t chunk_bytes) {
    double start_ms = now_ms();
    contender->move(chunk_bytes);
    double mb_per_s = (double)contender->len / (now_ms() - start_ms) / 1000;
    box_run(&box, ARGV("rm", "-f", UPLOAD_PATH));
    unlink(host_copy_path);
    return mb_per_s;
}

/* Warms it up, and then tries each size. */
static void choose_chunk(struct contender *contender) {
    rate_of(contender, 64 * KIB);
    double best = 0;
    for (size_t bytes = 16 * KIB; contender->chunk_bytes && bytes <= FLOOR_MAX_CHUNK_BYTES; bytes *= 4) {
        double rate = rate_of(contender, bytes);
        if (rate > best) contender->chunk_bytes = bytes;
        best = MAX(best, rate);
    }
}

static void place_payload(void) {
    snprintf(host_path, sizeof host_path, "%s/payload", kiln_broker_home(broker));
    snprintf(host_copy_path, sizeof host_copy_path, "%s/copy", kiln_broker_home(broker));
    AUTO_CLOSE int fd = open(host_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 || write_all(fd, payload(), PAYLOAD_BYTES) < 0) die("write %s: %m", host_path);
    struct passage passage;
    payload_start_upload(&box, PAYLOAD_PATH, &passage);
    payload_await(&passage);
    box_run(&box, ARGV("sync"));
}

void measure_transfers(void) {
    box_create(&box, 0);
    floor_install(&box);
    peer = peer_open(&box);
    floor_fd = port_open(box_socket(&box), FLOOR_PORT);
    place_payload();
    for (size_t i = 0; i < COUNT_OF(contenders); i++) choose_chunk(&contenders[i]);
    for (int round = 0; round < ROUNDS; round++)
        for (const struct contender *next = contenders; next < contenders + COUNT_OF(contenders); next++)
            sample(next->series, rate_of(next, next->chunk_bytes));
    box_close(&box);
    unlink(host_path);
}
