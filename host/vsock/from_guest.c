/* Takes the guest's packets off the tx ring and hands them to their connections. */
#include "host/vsock/router.h"

/* The payloads of consecutive packets for one connection, which leave in one system call. */
struct run {
    struct vsock_conn *conn;
    struct gather payload;
};

static void finish_run(struct run *run) {
    if (run->payload.len > 0) vsock_conn_deliver(run->conn, &run->payload);
    gather_clear(&run->payload);
}

static struct vsock_conn *find_conn(struct vsock_router *router, const struct virtio_vsock_hdr *header) {
    if (header->dst_cid != VSOCK_HOST_CID || header->type != VIRTIO_VSOCK_TYPE_STREAM) return NULL;
    LIST_EACH (struct vsock_conn, conn, &router->conns, node)
        if (conn->guest_knows && conn->host_port == header->dst_port && conn->guest_port == header->src_port)
            return conn;
    return NULL;
}

/* This is also the answer to every connection that the guest tries to open. */
static void refuse(struct vsock_router *router, const struct virtio_vsock_hdr *header) {
    if (header->op == VIRTIO_VSOCK_OP_RST) return;
    struct virtio_vsock_hdr *reset = &router->resets[router->reset_count++];
    *reset = vsock_header_to_guest(VIRTIO_VSOCK_OP_RST, header->dst_port, header->src_port);
    reset->src_cid = header->dst_cid;
    reset->type = header->type;
}

static void route(struct vsock_router *router, const struct chain *packet, struct run *run) {
    struct virtio_vsock_hdr header;
    if (packet->len < sizeof header) return;
    chain_read(packet, &header, sizeof header);
    if (header.src_cid != VSOCK_GUEST_CID) return;
    router->guest_heard = true;

    struct vsock_conn *conn = find_conn(router, &header);
    if (conn != run->conn || !gather_has_room(&run->payload)) finish_run(run);
    run->conn = conn;

    if (!conn)
        refuse(router, &header);
    else if (header.len > packet->len - sizeof header)
        vsock_conn_end(conn);
    else if (vsock_conn_on_packet(conn, &header))
        gather_add(&run->payload, packet, sizeof header, header.len);
}

int vsock_router_receive(struct vsock_router *router, struct error *err) {
    int offered = virtq_offered(router->tx, err);
    if (offered <= 0) return offered;

    struct run run;
    run.conn = NULL;
    gather_clear(&run.payload);
    for (; offered > 0 && router->reset_count < VSOCK_MAX_REFUSALS; offered--) {
        struct chain packet;
        if (virtq_peek(router->tx, 0, &packet, err) < 0) return -1;
        route(router, &packet, &run);
        virtq_complete(router->tx, &packet, 0);
    }
    finish_run(&run);
    virtq_publish(router->tx);

    /* A ring that waits on refusals is taken up again when some have been sent. */
    if (offered > 0) return 0;
    offered = virtq_offered(router->tx, err);
    router->busy |= offered > 0;
    return MIN(offered, 0);
}
