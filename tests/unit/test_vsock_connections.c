/* What host clients and a guest can expect of the vsock device's connections. */
#include "protocol/base/cleanup.h"
#include "tests/support/vsock_rig.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cmocka.h>

#define GREETING "CONNECT 1024\n"
#define OP(name) VIRTIO_VSOCK_OP_##name

enum {
    CHUNK = VSOCK_MAX_PAYLOAD_BYTES,
    RX_BUFFERS = 16,
    RX_PAYLOAD = RIG_RX_BUFFER_BYTES - VSOCK_HEADER_BYTES
};

struct client {
    int fd;
    uint32_t port;
};

static bool event_idx;
static struct rig *rig;
static struct rig_packet packet;
static uint8_t pattern[4 * MIB], seen[sizeof pattern];

static void close_client(struct client *client) {
    close_fd(&client->fd);
}

#define CLIENT AUTO(close_client) struct client

/* Takes the device's next packet and replaces its buffer. */
static bool take(void) {
    rig_run(rig);
    if (!rig_take(rig, &packet)) return false;
    rig_offer_rx(rig, 1);
    return true;
}

static void expect(uint16_t op) {
    assert_true(take());
    assert_int_equal(packet.header.op, op);
}

static void guest_sends(struct virtio_vsock_hdr header) {
    rig_offer_packet(rig, header, NULL, SIZE_MAX);
    rig_run(rig);
}

static void guest_writes(uint32_t port, const void *data, size_t len, size_t split) {
    struct virtio_vsock_hdr header = rig_header(OP(RW), port);
    header.len = (uint32_t)len;
    rig_offer_packet(rig, header, data, split);
}

static void guest_shuts_down(uint32_t port, uint32_t flags) {
    struct virtio_vsock_hdr header = rig_header(OP(SHUTDOWN), port);
    header.flags = flags;
    guest_sends(header);
}

static void guest_grants(uint32_t port, uint32_t window, size_t forwarded) {
    struct virtio_vsock_hdr header = rig_header(OP(CREDIT_UPDATE), port);
    header.buf_alloc = window;
    header.fwd_cnt = (uint32_t)forwarded;
    guest_sends(header);
}

/* Sends `pattern` for as long as credit lasts, to a client that does not read. Returns how much. */
static size_t guest_fills(uint32_t port) {
    size_t sent = 0;
    for (size_t limit = VSOCK_WINDOW_BYTES, len; sent < limit; sent += len) {
        len = MIN(limit - sent, (size_t)CHUNK);
        assert_true(sent + len <= sizeof pattern);
        guest_writes(port, pattern + sent, len, SIZE_MAX);
        while (take()) limit = packet.header.fwd_cnt + packet.header.buf_alloc;
    }
    return sent;
}

/* Reads into `seen` until nothing more comes. Returns how much. */
static size_t client_reads(int fd) {
    for (size_t len = 0;;) {
        rig_run(rig);
        ssize_t got = read(fd, seen + len, sizeof seen - len);
        if (got <= 0) return len;
        len += (size_t)got;
    }
}

static void assert_client_reads(int fd, const void *expected, size_t len) {
    assert_int_equal(client_reads(fd), len);
    assert_int_equal(memcmp(seen, expected, len), 0);
}

static bool at_end(int fd) {
    rig_run(rig);
    ssize_t got = recv(fd, &(char){0}, 1, MSG_PEEK);
    return got == 0 || (got < 0 && errno == ECONNRESET);
}

/* Answers probes as Linux does. Returns the host port of the REQUEST that follows. */
static uint32_t await_request(void) {
    while (take() && packet.header.op == OP(CREDIT_REQUEST))
        guest_sends(rig_header(OP(RST), packet.header.src_port));
    assert_int_equal(packet.header.op, OP(REQUEST));
    assert_int_equal(packet.header.dst_port, RIG_GUEST_PORT);
    return packet.header.src_port;
}

static struct client accept_client(int fd) {
    uint32_t port = await_request();
    guest_sends(rig_header(OP(RESPONSE), port));
    char line[32];
    assert_client_reads(fd, line, (size_t)snprintf(line, sizeof line, "OK %u\n", port));
    return (struct client){fd, port};
}

static struct client connect_client(void) {
    return accept_client(rig_dial(rig, GREETING));
}

static void assert_round_trip(struct client client) {
    assert_int_equal(write(client.fd, "ping", 4), 4);
    expect(OP(RW));
    assert_int_equal(packet.header.src_port, client.port);
    assert_int_equal(packet.header.len, 4);
    assert_memory_equal(packet.payload, "ping", 4);
    guest_writes(client.port, "pong", 4, SIZE_MAX);
    assert_client_reads(client.fd, "pong", 4);
}

static void assert_was_reset(struct client client) {
    expect(OP(RST));
    assert_int_equal(packet.header.src_port, client.port);
    assert_true(at_end(client.fd));
}

/* Replaces the driver with one that has offered no buffers yet. */
static void reload_driver(void) {
    rig_stop(rig);
    rig_reset_rings(rig);
    rig_start(rig);
}

static void pass_time(uint64_t ms) {
    rig->now_ms += ms;
    rig_run(rig);
}

static int timeout_ms(void) {
    rig_run(rig);
    return vsock_device_timeout_ms(&rig->device, rig->now_ms);
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

TEST(accepted_client_exchanges_bytes_and_then_the_device_sleeps) {
    CLIENT client = connect_client();
    assert_round_trip(client);
    assert_int_equal(timeout_ms(), -1);
}

TEST(greeting_may_come_in_parts_with_data_behind_it) {
    int fd = rig_dial(rig, "CONN");
    assert_false(take());
    assert_int_equal(write(fd, "ECT 1024\nearly", 14), 14);
    CLIENT client = accept_client(fd);
    expect(OP(RW));
    assert_int_equal(packet.header.len, 5);
    assert_memory_equal(packet.payload, "early", 5);
    assert_round_trip(client);
}

TEST(bad_greeting_is_closed_without_troubling_the_guest) {
    const char *greetings[] = {
        "\n",           "GET /\n",      "CONNECT \n",           "CONNECT -1\n",
        "CONNECT 1x\n", "CONNECT  1\n", "CONNECT 4294967296\n", "CONNECT 1111111111111111111111111"};
    for (size_t i = 0; i < COUNT_OF(greetings); i++) {
        AUTO_CLOSE int fd = rig_dial(rig, greetings[i]);
        assert_true(at_end(fd));
    }
    assert_false(take());
}

TEST(refused_client_is_closed) {
    AUTO_CLOSE int fd = rig_dial(rig, GREETING);
    guest_sends(rig_header(OP(RST), await_request()));
    assert_true(at_end(fd));
    assert_false(take());
}

TEST(client_is_held_for_as_long_as_the_rings_are_stopped) {
    rig_stop(rig);
    int fd = rig_dial(rig, GREETING);
    assert_int_equal(timeout_ms(), -1);
    pass_time(10ULL * VSOCK_CONNECT_DEADLINE_MS);
    rig_start(rig);
    CLIENT client = accept_client(fd);
    assert_round_trip(client);
}

TEST(request_waits_until_the_guest_has_shown_that_it_can_answer) {
    int fd = rig_dial(rig, GREETING);
    for (int unanswered = 0; unanswered < 10; unanswered++) {
        expect(OP(CREDIT_REQUEST));
        assert_false(take());
        assert_in_range(timeout_ms(), 1, 64);
        pass_time((uint64_t)timeout_ms());
    }
    CLIENT client = accept_client(fd);
    assert_round_trip(client);
}

TEST(unanswered_request_is_dropped_at_its_deadline) {
    CLIENT client = {rig_dial(rig, GREETING), 0};
    client.port = await_request();
    pass_time(VSOCK_CONNECT_DEADLINE_MS - 1);
    assert_false(at_end(client.fd));
    pass_time(1);
    assert_was_reset(client);
}

TEST(silent_client_is_dropped_at_its_deadline) {
    AUTO_CLOSE int fd = rig_dial(rig, "");
    assert_int_equal(timeout_ms(), VSOCK_CONNECT_DEADLINE_MS);
    pass_time(VSOCK_CONNECT_DEADLINE_MS);
    assert_true(at_end(fd));
}

TEST(request_is_withdrawn_when_its_client_leaves) {
    int fd = rig_dial(rig, GREETING);
    await_request();
    close(fd);
    expect(OP(RST));
    assert_int_equal(rig->device.router.conn_count, 0);
}

TEST(clients_beyond_the_cap_are_closed_until_one_leaves) {
    int fds[VSOCK_MAX_CONNECTIONS];
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (size_t i = 0; i < COUNT_OF(fds); i++) fds[i] = connect_client().fd;
    AUTO_CLOSE int extra = rig_dial(rig, GREETING);
    assert_true(at_end(extra));

    close_fd(&fds[0]);
    expect(OP(SHUTDOWN));
    CLIENT client = connect_client();
    assert_round_trip(client);
    for (size_t i = 0; i < COUNT_OF(fds); i++) close_fd(&fds[i]);
}

TEST(guest_cannot_open_a_connection) {
    struct virtio_vsock_hdr request = rig_header(OP(REQUEST), 22);
    request.dst_cid = 7;
    guest_sends(request);
    expect(OP(RST));
    assert_int_equal(packet.header.src_cid, 7);
    assert_int_equal(packet.header.src_port, 22);
    assert_int_equal(packet.header.dst_port, RIG_GUEST_PORT);
}

TEST(flood_of_requests_waits_in_the_ring_and_every_one_is_refused) {
    enum { FLOOD = VSOCK_MAX_REFUSALS + 100 };
    reload_driver();
    for (int i = 0; i < FLOOD; i++) guest_sends(rig_header(OP(REQUEST), 22));
    assert_int_equal(rig->rings[VHOST_TX].vring.used->idx, VSOCK_MAX_REFUSALS);
    assert_int_equal(timeout_ms(), -1);

    rig_offer_rx(rig, FLOOD - VSOCK_MAX_REFUSALS);
    rig_run(rig);
    assert_int_equal(rig->rings[VHOST_TX].vring.used->idx, FLOOD);
    for (int i = 0; i < FLOOD; i++) expect(OP(RST));
    assert_false(take());
}

TEST(guest_may_split_a_packet_anywhere) {
    CLIENT client = connect_client();
    const size_t splits[] = {1, 7, VSOCK_HEADER_BYTES, VSOCK_HEADER_BYTES + 1, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        guest_writes(client.port, pattern, 80, splits[i]);
        assert_client_reads(client.fd, pattern, 80);
    }
    guest_writes(client.port, pattern, CHUNK, 4096);
    assert_client_reads(client.fd, pattern, CHUNK);
}

TEST(guest_may_split_a_receive_buffer_anywhere) {
    CLIENT client = connect_client();
    for (int i = 0; i < RX_BUFFERS; i++) {
        guest_sends(rig_header(OP(CREDIT_REQUEST), client.port));
        assert_true(rig_take(rig, &packet));
    }
    const size_t splits[] = {3, VSOCK_HEADER_BYTES, 50};
    for (size_t i = 0; i < COUNT_OF(splits); i++)
        rig_offer(rig, VHOST_RX, NULL, VSOCK_HEADER_BYTES + 100, splits[i]);
    assert_int_equal(write(client.fd, pattern, 300), 300);
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        expect(OP(RW));
        assert_int_equal(packet.header.len, 100);
        assert_memory_equal(packet.payload, pattern + i * 100, 100);
    }
}

TEST(buffer_may_cross_from_one_region_into_the_next) {
    CLIENT client = connect_client();
    struct vring_desc *desc = &rig->rings[VHOST_TX].vring.desc[rig->rings[VHOST_TX].next_desc];
    guest_writes(client.port, pattern, 1000, SIZE_MAX);
    memcpy(rig->ram + RIG_REGION_BYTES - 500, rig->ram + desc->addr, desc->len);
    desc->addr = RIG_REGION_BYTES - 500;
    assert_client_reads(client.fd, pattern, 1000);
}

TEST(guest_gets_every_byte_but_never_more_than_its_credit) {
    enum { WINDOW = 10000, TOTAL = 105000 };
    CLIENT client = connect_client();
    guest_grants(client.port, WINDOW, 0);
    assert_int_equal(write(client.fd, pattern, TOTAL), TOTAL);
    for (size_t got = 0; got < TOTAL; guest_grants(client.port, WINDOW, got)) {
        size_t limit = MIN(got + WINDOW, (size_t)TOTAL);
        for (; take(); got += packet.header.len) memcpy(seen + got, packet.payload, packet.header.len);
        assert_int_equal(got, limit);
    }
    assert_int_equal(memcmp(seen, pattern, TOTAL), 0);
}

TEST(window_shrunk_below_what_is_in_flight_gives_no_credit) {
    CLIENT client = connect_client();
    assert_int_equal(write(client.fd, "ping", 4), 4);
    expect(OP(RW));
    guest_grants(client.port, 2, 0);
    assert_int_equal(write(client.fd, "x", 1), 1);
    assert_false(take());
}

TEST(byte_counts_may_wrap) {
    CLIENT client = connect_client();
    struct vsock_conn *conn = CONTAINER_OF(rig->device.router.conns.next, struct vsock_conn, node);
    conn->sent = conn->received = conn->forwarded = conn->forwarded_told = UINT32_MAX - 9;
    guest_grants(client.port, 100, UINT32_MAX - 9);
    assert_int_equal(write(client.fd, pattern, 150), 150);
    expect(OP(RW));
    assert_int_equal(packet.header.len, 100);

    guest_writes(client.port, pattern, 30, SIZE_MAX);
    assert_client_reads(client.fd, pattern, 30);
    expect(OP(RW));
    assert_int_equal(packet.header.fwd_cnt, 20);
}

TEST(guest_with_a_small_window_gets_credit_before_it_runs_out) {
    CLIENT client = connect_client();
    guest_writes(client.port, pattern, 100, SIZE_MAX);
    assert_false(take());
    guest_grants(client.port, 128, 0);
    expect(OP(CREDIT_UPDATE));
    assert_int_equal(packet.header.fwd_cnt, 100);
}

TEST(slow_client_stalls_only_its_own_connection) {
    CLIENT slow = connect_client();
    CLIENT other = connect_client();
    size_t sent = guest_fills(slow.port);
    assert_round_trip(other);
    assert_int_equal(timeout_ms(), -1);

    assert_client_reads(slow.fd, pattern, sent);
    expect(OP(CREDIT_UPDATE));
}

TEST(busy_connections_take_turns) {
    CLIENT first = connect_client();
    CLIENT second = connect_client();
    assert_int_equal(write(first.fd, pattern, 150000), 150000);
    assert_int_equal(write(second.fd, pattern, 150000), 150000);
    int lead = 0;
    for (int i = 0; i < 3 * RX_BUFFERS; i++) {
        expect(OP(RW));
        lead += packet.header.src_port == first.port ? 1 : -1;
        assert_true(abs(lead) <= RX_BUFFERS);
    }
}

TEST(credit_overrun_resets_only_that_connection) {
    CLIENT greedy = connect_client();
    CLIENT other = connect_client();
    size_t sent = guest_fills(greedy.port);
    guest_writes(greedy.port, "!", 1, SIZE_MAX);
    expect(OP(RST));
    assert_round_trip(other);
    assert_client_reads(greedy.fd, pattern, sent);
    assert_true(at_end(greedy.fd));
}

TEST(length_beyond_the_buffer_resets_the_connection) {
    CLIENT client = connect_client();
    struct virtio_vsock_hdr header = rig_header(OP(RW), client.port);
    header.len = 1;
    rig_offer(rig, VHOST_TX, &header, sizeof header, SIZE_MAX);
    assert_was_reset(client);
}

TEST(unknown_or_untimely_packet_resets_the_connection) {
    const uint16_t ops[] = {OP(INVALID), OP(REQUEST), OP(RESPONSE), UINT16_MAX};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        CLIENT client = connect_client();
        guest_sends(rig_header(ops[i], client.port));
        assert_was_reset(client);
    }
}

TEST(runt_and_forged_packets_are_ignored) {
    CLIENT client = connect_client();
    struct virtio_vsock_hdr header = rig_header(OP(RST), client.port);
    rig_offer(rig, VHOST_TX, &header, sizeof header - 1, SIZE_MAX);
    header.src_cid = VSOCK_GUEST_CID + 1;
    guest_sends(header);
    assert_round_trip(client);
}

TEST(guest_closing_loses_none_of_its_bytes) {
    CLIENT client = connect_client();
    size_t sent = guest_fills(client.port);
    guest_shuts_down(client.port, VSOCK_SHUTDOWN_BOTH);
    expect(OP(RST));
    assert_client_reads(client.fd, pattern, sent);
    assert_true(at_end(client.fd));
    assert_int_equal(rig->device.router.conn_count, 0);
}

TEST(client_closing_loses_none_of_its_bytes) {
    enum { TOTAL = 100000 };
    CLIENT client = connect_client();
    guest_writes(client.port, "unread", 6, SIZE_MAX);
    guest_grants(client.port, 0, 0);
    expect(OP(CREDIT_UPDATE));
    assert_int_equal(write(client.fd, pattern, TOTAL), TOTAL);
    close_client(&client);
    expect(OP(SHUTDOWN));
    assert_int_equal(packet.header.flags, VIRTIO_VSOCK_SHUTDOWN_RCV);

    guest_grants(client.port, RIG_GUEST_WINDOW, 0);
    size_t got = 0;
    for (; take() && packet.header.op == OP(RW); got += packet.header.len)
        memcpy(seen + got, packet.payload, packet.header.len);
    assert_int_equal(got, TOTAL);
    assert_int_equal(memcmp(seen, pattern, TOTAL), 0);
    assert_int_equal(packet.header.op, OP(SHUTDOWN));
    assert_int_equal(packet.header.flags, VSOCK_SHUTDOWN_BOTH);
    assert_int_equal(rig->device.router.conn_count, 0);
}

TEST(client_that_has_finished_writing_can_still_read) {
    CLIENT client = connect_client();
    shutdown(client.fd, SHUT_WR);
    expect(OP(SHUTDOWN));
    assert_int_equal(packet.header.flags, VIRTIO_VSOCK_SHUTDOWN_SEND);
    guest_writes(client.port, "answer", 6, SIZE_MAX);
    assert_client_reads(client.fd, "answer", 6);
}

TEST(guest_that_has_finished_writing_can_still_read) {
    CLIENT client = connect_client();
    size_t sent = guest_fills(client.port);
    guest_shuts_down(client.port, VIRTIO_VSOCK_SHUTDOWN_SEND);
    assert_int_equal(write(client.fd, "more", 4), 4);
    expect(OP(RW));
    assert_client_reads(client.fd, pattern, sent);
    assert_true(at_end(client.fd));
}

TEST(client_cannot_write_to_a_guest_that_has_finished_reading) {
    CLIENT client = connect_client();
    guest_shuts_down(client.port, VIRTIO_VSOCK_SHUTDOWN_RCV);
    assert_int_equal(write(client.fd, "x", 1), -1);
    assert_int_equal(errno, EPIPE);
    guest_writes(client.port, "still", 5, SIZE_MAX);
    assert_client_reads(client.fd, "still", 5);
}

TEST(client_leaving_a_backlog_behind_frees_its_connection) {
    CLIENT client = connect_client();
    guest_fills(client.port);
    close_client(&client);
    expect(OP(SHUTDOWN));
    assert_int_equal(rig->device.router.conn_count, 0);
}

TEST(paused_guest_is_told_of_the_connections_it_lost) {
    CLIENT old = connect_client();
    size_t sent = guest_fills(old.port);
    rig_stop(rig);
    assert_client_reads(old.fd, pattern, sent);
    rig_start(rig);
    assert_was_reset(old);

    CLIENT fresh = connect_client();
    assert_int_not_equal(fresh.port, old.port);
    assert_round_trip(fresh);
}

TEST(new_driver_gets_new_connections) {
    CLIENT old = connect_client();
    reload_driver();
    rig_offer_rx(rig, RX_BUFFERS);
    assert_was_reset(old);
    CLIENT fresh = connect_client();
    assert_round_trip(fresh);
}

TEST(new_ram_table_leaves_connections_open) {
    CLIENT client = connect_client();
    rig_set_ram(rig);
    assert_round_trip(client);
}

TEST(ring_positions_may_wrap) {
    rig_stop(rig);
    rig_reset_rings(rig);
    for (struct rig_ring *ring = rig->rings; ring < rig->rings + VHOST_RINGS; ring++)
        ring->taken = ring->vring.avail->idx = ring->vring.used->idx = UINT16_MAX - 4;
    rig_start(rig);
    rig_offer_rx(rig, RX_BUFFERS);
    CLIENT client = connect_client();
    for (int i = 0; i < 10; i++) assert_round_trip(client);
}

static eventfd_t take_interrupts(int ring) {
    eventfd_t count = 0;
    rig_run(rig);
    (void)eventfd_read(rig->rings[ring].call_fd, &count);
    return count;
}

TEST(batch_of_packets_costs_one_interrupt_and_no_kick) {
    enum { BATCH_BYTES = 8 * RX_PAYLOAD };
    CLIENT client = connect_client();
    unsigned kicks = rig->rings[VHOST_RX].kicks;
    take_interrupts(VHOST_RX);
    assert_int_equal(write(client.fd, pattern, BATCH_BYTES), BATCH_BYTES);
    assert_int_equal(take_interrupts(VHOST_RX), 1);
    for (int i = 0; i < 8; i++) expect(OP(RW));
    assert_int_equal(rig->rings[VHOST_RX].kicks, kicks);
}

TEST(guest_that_wants_no_interrupt_gets_none) {
    CLIENT client = connect_client();
    struct vring *vring = &rig->rings[VHOST_RX].vring;
    vring->avail->flags = event_idx ? 0 : VRING_AVAIL_F_NO_INTERRUPT;
    vring_used_event(vring) = vring->used->idx + 5;
    take_interrupts(VHOST_RX);
    assert_round_trip(client);
    assert_int_equal(take_interrupts(VHOST_RX), 0);
}

TEST(interrupt_is_repeated_on_a_new_descriptor) {
    uint64_t index = VHOST_RX;
    take_interrupts(VHOST_RX);
    rig_request(rig, VHOST_USER_SET_VRING_CALL, &index, sizeof index, &rig->rings[VHOST_RX].call_fd, 1);
    assert_int_equal(take_interrupts(VHOST_RX), 1);
}

static int start_rig(void **state) {
    (void)state;
    rig = rig_new(event_idx);
    rig_start(rig);
    rig_offer_rx(rig, RX_BUFFERS);
    return 0;
}

/* Nothing that happens to a connection may end the device. */
static int free_rig(void **state) {
    (void)state;
    rig_run(rig);
    bool failed = rig->failed;
    rig_free(rig);
    return failed;
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start_rig, free_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(accepted_client_exchanges_bytes_and_then_the_device_sleeps),
        CASE(greeting_may_come_in_parts_with_data_behind_it),
        CASE(bad_greeting_is_closed_without_troubling_the_guest),
        CASE(refused_client_is_closed),
        CASE(client_is_held_for_as_long_as_the_rings_are_stopped),
        CASE(request_waits_until_the_guest_has_shown_that_it_can_answer),
        CASE(unanswered_request_is_dropped_at_its_deadline),
        CASE(silent_client_is_dropped_at_its_deadline),
        CASE(request_is_withdrawn_when_its_client_leaves),
        CASE(clients_beyond_the_cap_are_closed_until_one_leaves),
        CASE(guest_cannot_open_a_connection),
        CASE(flood_of_requests_waits_in_the_ring_and_every_one_is_refused),
        CASE(guest_may_split_a_packet_anywhere),
        CASE(guest_may_split_a_receive_buffer_anywhere),
        CASE(buffer_may_cross_from_one_region_into_the_next),
        CASE(guest_gets_every_byte_but_never_more_than_its_credit),
        CASE(window_shrunk_below_what_is_in_flight_gives_no_credit),
        CASE(byte_counts_may_wrap),
        CASE(guest_with_a_small_window_gets_credit_before_it_runs_out),
        CASE(slow_client_stalls_only_its_own_connection),
        CASE(busy_connections_take_turns),
        CASE(credit_overrun_resets_only_that_connection),
        CASE(length_beyond_the_buffer_resets_the_connection),
        CASE(unknown_or_untimely_packet_resets_the_connection),
        CASE(runt_and_forged_packets_are_ignored),
        CASE(guest_closing_loses_none_of_its_bytes),
        CASE(client_closing_loses_none_of_its_bytes),
        CASE(client_that_has_finished_writing_can_still_read),
        CASE(guest_that_has_finished_writing_can_still_read),
        CASE(client_cannot_write_to_a_guest_that_has_finished_reading),
        CASE(client_leaving_a_backlog_behind_frees_its_connection),
        CASE(paused_guest_is_told_of_the_connections_it_lost),
        CASE(new_driver_gets_new_connections),
        CASE(new_ram_table_leaves_connections_open),
        CASE(ring_positions_may_wrap),
        CASE(batch_of_packets_costs_one_interrupt_and_no_kick),
        CASE(guest_that_wants_no_interrupt_gets_none),
        CASE(interrupt_is_repeated_on_a_new_descriptor),
    };
    for (uint32_t i = 0; i < sizeof pattern; i++) pattern[i] = (uint8_t)(i * 2654435761U >> 24);

    int failures = cmocka_run_group_tests_name("with ring flags", tests, NULL, NULL);
    event_idx = true;
    return failures + cmocka_run_group_tests_name("with event indexes", tests, NULL, NULL);
}
