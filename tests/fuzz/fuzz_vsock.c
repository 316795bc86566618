/* Reads the fuzzer's input as a script for a hostile guest, a hostile VMM and a few host clients.
 * The device may fail, but must not crash, leak, spin or pass its bounds. */
#include "protocol/base/cleanup.h"
#include "tests/support/vsock_rig.h"
#include <string.h>
#include <sys/socket.h>

enum { MAX_ACTIONS = 300, CLIENTS = 4 };

struct script {
    struct bytes rest;
    struct rig *rig;
    int clients[CLIENTS];
};

static uint8_t scratch[RIG_SLOT_BYTES];

/* Input that has run out reads as zeros. */
static void draw_bytes(struct script *script, void *out, size_t len) {
    size_t have = MIN(len, script->rest.len);
    memset(out, 0, len);
    memcpy(out, script->rest.data, have);
    script->rest = (struct bytes){script->rest.data + have, script->rest.len - have};
}

static uint32_t draw(struct script *script, size_t len) {
    uint32_t number = 0;
    draw_bytes(script, &number, len);
    return number;
}

/* Makes sure that `len` bytes need few enough descriptors to be a sound chain. */
static size_t draw_split(struct script *script, size_t len) {
    size_t split = draw(script, 2);
    return split ? MAX(split, len / 32 + 1) : len;
}

static int *draw_client(struct script *script) {
    return &script->clients[draw(script, 1) % CLIENTS];
}

static uint32_t draw_host_port(struct script *script) {
    uint32_t skip = draw(script, 1) % CLIENTS;
    LIST_EACH (struct vsock_conn, conn, &script->rig->device.router.conns, node)
        if (skip-- == 0) return conn->host_port;
    return 0;
}

static void guest_sends_packet(struct script *script) {
    uint16_t op = draw(script, 1) % 9;
    struct virtio_vsock_hdr header = rig_header(op, draw_host_port(script));
    header.len = op == VIRTIO_VSOCK_OP_RW ? draw(script, 2) : 0;
    header.flags = draw(script, 1);
    header.buf_alloc ^= draw(script, 4);
    header.fwd_cnt = draw(script, 4);
    rig_offer_packet(script->rig, header, scratch, draw_split(script, sizeof header + header.len));
}

static void guest_sends_bulk(struct script *script) {
    struct virtio_vsock_hdr header = rig_header(VIRTIO_VSOCK_OP_RW, draw_host_port(script));
    header.len = VSOCK_MAX_PAYLOAD_BYTES;
    for (uint32_t n = draw(script, 1) % 8; n > 0; n--)
        rig_offer_packet(script->rig, header, scratch, SIZE_MAX);
}

static void guest_sends_bent_header(struct script *script) {
    struct virtio_vsock_hdr header = rig_header(VIRTIO_VSOCK_OP_RW, draw_host_port(script));
    size_t at = draw(script, 1) % sizeof header;
    draw_bytes(script, (uint8_t *)&header + at, MIN(sizeof header - at, 4UL));
    for (uint32_t n = draw(script, 1) % RIG_RING_SIZE; n > 0; n--)
        rig_offer(script->rig, VHOST_TX, &header, sizeof header, SIZE_MAX);
}

static void guest_offers_buffers(struct script *script) {
    size_t len = 1 + draw(script, 2), split = draw_split(script, len);
    for (uint32_t n = draw(script, 1) % 64; n > 0; n--) rig_offer(script->rig, VHOST_RX, NULL, len, split);
}

static void guest_rewrites_rings(struct script *script) {
    size_t at = draw(script, 2) % (VHOST_RINGS * RIG_RING_BYTES);
    draw_bytes(script, script->rig->ram + at, 1 + draw(script, 1) % sizeof(struct vring_desc));
}

static void guest_offers_descriptor(struct script *script) {
    int ring = (int)draw(script, 1) % VHOST_RINGS;
    uint16_t head = draw(script, 1);
    draw_bytes(script, &script->rig->rings[ring].vring.desc[head % RIG_RING_SIZE], sizeof(struct vring_desc));
    rig_offer_head(script->rig, ring, head);
}

static void vmm_sends_request(struct script *script) {
    struct rig *rig = script->rig;
    const int choices[] = {rig->ram_fd, rig->rings[VHOST_RX].kick_fd, rig->rings[VHOST_TX].call_fd,
                           rig->listen_fd};
    int fds[RAM_MAX_REGIONS + 1];
    size_t fd_count = draw(script, 1) % (COUNT_OF(fds) + 1);
    for (size_t i = 0; i < fd_count; i++) fds[i] = choices[draw(script, 1) % COUNT_OF(choices)];

    uint32_t request = draw(script, 1) % 32;
    size_t size = draw(script, 2) % (sizeof(union vhost_payload) + 1);
    draw_bytes(script, scratch, size);
    rig_request(rig, request, scratch, size, fds, fd_count);
}

static void vmm_sends_bytes(struct script *script) {
    size_t len = 1 + draw(script, 1);
    draw_bytes(script, scratch, len);
    rig_send_bytes(script->rig, scratch, len, &script->rig->ram_fd, draw(script, 1) % 2);
}

static void vmm_restarts_rings(struct script *script) {
    for (unsigned i = 0; i < VHOST_RINGS; i++)
        rig_request_state(script->rig, VHOST_USER_GET_VRING_BASE, i, 0);
    if (draw(script, 1) % 2) rig_reset_rings(script->rig);
    rig_start(script->rig);
}

static void client_dials(struct script *script) {
    int *fd = draw_client(script);
    close_fd(fd);
    *fd = rig_dial(script->rig, draw(script, 1) ? "CONNECT 1024\n" : "");
}

static void client_says(struct script *script) {
    size_t len = draw(script, 1) % 40;
    draw_bytes(script, scratch, len);
    (void)send(*draw_client(script), scratch, len, 0);
}

static void client_writes(struct script *script) {
    int fd = *draw_client(script);
    (void)send(fd, scratch, draw(script, 2), 0);
}

static void client_reads(struct script *script) {
    int fd = *draw_client(script);
    for (uint32_t n = draw(script, 1) % 8; n > 0; n--) (void)recv(fd, scratch, sizeof scratch, 0);
}

static void client_shuts_down(struct script *script) {
    int fd = *draw_client(script);
    shutdown(fd, (int)draw(script, 1) % 3);
}

static void time_passes(struct script *script) {
    script->rig->now_ms += draw(script, 2);
}

static void (*const actions[])(struct script *) = {
    guest_sends_packet,   guest_sends_bulk,     guest_sends_bent_header,
    guest_offers_buffers, guest_rewrites_rings, guest_offers_descriptor,
    vmm_sends_request,    vmm_sends_bytes,      vmm_restarts_rings,
    client_dials,         client_says,          client_writes,
    client_reads,         client_shuts_down,    time_passes,
};

static void check_bounds(const struct vsock_router *router) {
    RIG_REQUIRE(router->reset_count <= COUNT_OF(router->resets));
    LIST_EACH (struct vsock_conn, conn, &router->conns, node)
        RIG_REQUIRE(conn->backlog.len <= VSOCK_WINDOW_BYTES);
}

/* Starting with one open connection puts the deepest states a few bytes away. */
static void open_first_connection(struct script *script) {
    struct rig *rig = script->rig;
    rig_start(rig);
    rig_offer_rx(rig, 8);
    rig_offer_packet(rig, rig_header(VIRTIO_VSOCK_OP_RST, 0), NULL, SIZE_MAX);
    script->clients[0] = rig_dial(rig, "CONNECT 1024\n");
    struct vsock_conn *conn = CONTAINER_OF(rig->device.router.conns.next, struct vsock_conn, node);
    rig_offer_packet(rig, rig_header(VIRTIO_VSOCK_OP_RESPONSE, conn->host_port), NULL, SIZE_MAX);
    rig_run(rig);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    struct script script = {{data, size}, rig_new(data[0] & 1), {-1, -1, -1, -1}};
    if (draw(&script, 1) & 2) open_first_connection(&script);

    for (int i = 0; i < MAX_ACTIONS && script.rest.len > 0 && !script.rig->failed; i++) {
        uint32_t choice = draw(&script, 1);
        actions[(choice >> 1) % COUNT_OF(actions)](&script);
        if (choice & 1) rig_run(script.rig);
        check_bounds(&script.rig->device.router);
        while (recv(script.rig->vmm_fd, scratch, sizeof scratch, 0) > 0) continue;
    }
    rig_run(script.rig);

    for (size_t i = 0; i < CLIENTS; i++) close_fd(&script.clients[i]);
    rig_free(script.rig);
    return 0;
}
