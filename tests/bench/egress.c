/* A download by a program in the guest: through a tunnel, through QEMU's user-mode network, and as a bare
 * stream. */
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "tests/bench/bare_vm.h"
#include "tests/bench/floor.h"
#include "tests/bench/payload.h"
#include "tests/bench/port.h"
#include "tests/support/loopback.h"

#define ROUNDS 7
#define ADDRESS_PATH GUEST_FOLDER "/address"
#define SLIRP_HOST "10.0.2.2" /* which QEMU maps to the host's loopback */

static struct contender {
    const char *series;
    enum floor_task task;
    int fd;
    uint32_t chunk_bytes;
    uv_work_t work;
    bool is_done;
} kiln = {.series = "egress.kiln", FLOOR_FETCH}, peer = {.series = "egress.peer", FLOOR_FETCH},
  bare = {.series = "egress.floor", FLOOR_RECEIVE};

static void send_payload(int fd) {
    port_write(fd, payload(), PAYLOAD_BYTES);
}

static void download(uv_work_t *work) {
    const struct contender *contender = CONTAINER_OF(work, struct contender, work);
    struct floor_request request = {contender->task, PAYLOAD_BYTES, contender->chunk_bytes, ""};
    if (contender->task == FLOOR_FETCH) snprintf(request.path, sizeof request.path, ADDRESS_PATH);
    floor_stream(contender->fd, &request, payload());
}

static void on_downloaded(uv_work_t *work, int status) {
    CONTAINER_OF(work, struct contender, work)->is_done = status == 0;
}

/* On a thread, as the tunnel needs the loop. */
static double rate_of(struct contender *contender) {
    double start_ms = now_ms();
    contender->is_done = false;
    uv_queue_work(uv_default_loop(), &contender->work, download, on_downloaded);
    await(&contender->is_done);
    return PAYLOAD_BYTES / (now_ms() - start_ms) / 1000;
}

static void choose_chunk(struct contender *contender) {
    double best = 0;
    uint32_t chosen = contender->chunk_bytes = 64 * KIB;
    rate_of(contender);
    for (contender->chunk_bytes = 16 * KIB; contender->chunk_bytes <= FLOOR_MAX_CHUNK_BYTES;
         contender->chunk_bytes *= 4) {
        double rate = rate_of(contender);
        if (rate > best) chosen = contender->chunk_bytes;
        best = MAX(best, rate);
    }
    contender->chunk_bytes = chosen;
}

static void aim(struct box *box, const char *find_address, uint16_t port) {
    char script[256];
    floor_install(box);
    snprintf(script, sizeof script, "set -e; address=$(%s); echo %u $address > " ADDRESS_PATH, find_address,
             port);
    box_run(box, ARGV("sh", "-c", script));
}

void measure_egress(void) {
    struct box box, slirp;
    payload();
    uint16_t port = loopback_serve(send_payload);
    struct kiln_network_options network = {
        sizeof network, {.allow = ARGV("bench.test", "127.0.0.1")}, .resolver = loopback_resolver()};
    box_create(&box, 0);
    MUST(kiln_network_set, box.sandbox, &network);
    aim(&box, "getent ahostsv4 bench.test | head -n 1", port);
    kiln.fd = bare.fd = port_open(box_socket(&box), FLOOR_PORT);

    const char *socket_path = bare_vm_boot_with_user_network();
    box_attach(&slirp, socket_path);
    aim(&slirp,
        "busybox ip link set eth0 up && busybox ip address add 10.0.2.15/24 dev eth0 && echo " SLIRP_HOST,
        port);
    peer.fd = port_open(socket_path, FLOOR_PORT);

    struct contender *const contenders[] = {&kiln, &peer, &bare};
    for (size_t i = 0; i < COUNT_OF(contenders); i++) choose_chunk(contenders[i]);
    for (int round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < COUNT_OF(contenders); i++)
            sample(contenders[i]->series, rate_of(contenders[i]));
    box_close(&slirp);
    bare_vm_stop();
    box_close(&box);
}
