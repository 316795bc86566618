/* The vsock device against broken rings and a lying VMM, and the limits of its seccomp filter. */
#include "host/vsock/confine.h"
#include "protocol/base/cleanup.h"
#include "tests/support/vsock_rig.h"
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

static struct rig *rig;

static void assert_fault(const char *cause) {
    rig_run(rig);
    assert_true(rig->failed);
    assert_int_not_equal(rig->err.code, VHOST_CLOSED);
    if (!strstr(rig->err.message, cause)) fail_msg("\"%s\" does not say \"%s\"", rig->err.message, cause);
}

static void offer_descriptor(int ring, struct vring_desc desc) {
    rig->rings[ring].vring.desc[0] = desc;
    rig_offer_head(rig, ring, 0);
    /* The rx ring is read only when there is something to send. */
    if (ring == VHOST_RX) rig_offer_packet(rig, rig_header(VIRTIO_VSOCK_OP_REQUEST, 1), NULL, SIZE_MAX);
}

static void set_one_region(struct ram_layout layout, int fd) {
    union vhost_payload payload = {.table = {.count = 1, .regions = {layout}}};
    rig_request(rig, VHOST_USER_SET_MEM_TABLE, &payload, sizeof payload, &fd, 1);
}

static void set_used_address(uint64_t address) {
    struct vhost_vring_addr addresses = {
        .desc_user_addr = RIG_VMM_ADDRESS, .avail_user_addr = RIG_VMM_ADDRESS, .used_user_addr = address};
    rig_request(rig, VHOST_USER_SET_VRING_ADDR, &addresses, sizeof addresses, NULL, 0);
}

static int count_open_fds(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Rings. */

TEST(looping_chain_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.flags = VRING_DESC_F_NEXT, .next = 0});
    assert_fault("loops");
}

TEST(head_beyond_the_table_is_a_fault) {
    rig_offer_head(rig, VHOST_TX, RIG_RING_SIZE);
    assert_fault("out of range");
}

TEST(link_beyond_the_table_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.flags = VRING_DESC_F_NEXT, .next = RIG_RING_SIZE});
    assert_fault("out of range");
}

TEST(buffer_that_runs_off_the_end_of_ram_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.addr = RIG_RAM_BYTES - 99, .len = 100});
    assert_fault("outside RAM");
}

TEST(buffer_that_wraps_into_ram_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.addr = UINT64_MAX - 9, .len = 100});
    assert_fault("outside RAM");
}

TEST(buffer_of_too_many_pieces_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.len = RIG_RAM_BYTES, .flags = VRING_DESC_F_NEXT});
    assert_fault("too many pieces");
}

TEST(writable_packet_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.len = 100, .flags = VRING_DESC_F_WRITE});
    assert_fault("wrong direction");
}

TEST(read_only_receive_buffer_is_a_fault_and_is_not_written) {
    offer_descriptor(VHOST_RX, (struct vring_desc){.addr = RIG_SLOT_BYTES, .len = 100});
    assert_fault("wrong direction");
    assert_int_equal(rig->ram[RIG_SLOT_BYTES], 0);
}

TEST(receive_buffer_without_room_for_a_payload_is_a_fault) {
    offer_descriptor(VHOST_RX, (struct vring_desc){.len = VSOCK_HEADER_BYTES, .flags = VRING_DESC_F_WRITE});
    assert_fault("no room");
}

TEST(indirect_descriptor_is_a_fault) {
    offer_descriptor(VHOST_TX, (struct vring_desc){.len = 16, .flags = VRING_DESC_F_INDIRECT});
    assert_fault("indirect");
}

TEST(jump_in_the_offered_count_is_a_fault) {
    rig_offer_head(rig, VHOST_TX, 0);
    rig->rings[VHOST_TX].vring.avail->idx = RIG_RING_SIZE + 1;
    assert_fault("more buffers offered");
}

/* The VMM. */

TEST(config_holds_the_guest_cid_and_nothing_beyond) {
    union vhost_payload payload = {.config.size = sizeof(struct virtio_vsock_config)};
    rig_request(rig, VHOST_USER_GET_CONFIG, &payload, 20, NULL, 0);
    assert_int_equal(rig_reply(rig, &payload), 20);
    assert_memory_equal(payload.config.bytes, &(uint64_t){3}, 8);

    payload.config.offset = UINT32_MAX;
    rig_request(rig, VHOST_USER_GET_CONFIG, &payload, 20, NULL, 0);
    assert_int_equal(rig_reply(rig, &payload), 0);
}

TEST(request_may_arrive_a_byte_at_a_time) {
    const uint32_t words[] = {VHOST_USER_GET_VRING_BASE, VHOST_USER_VERSION, 8, VHOST_TX, 0};
    for (size_t i = 0; i < sizeof words; i++) rig_send_bytes(rig, (const uint8_t *)words + i, 1, NULL, 0);
    union vhost_payload reply;
    assert_int_equal(rig_reply(rig, &reply), sizeof reply.state);
    assert_int_equal(reply.state.index, VHOST_TX);
}

TEST(vmm_closing_its_socket_is_the_normal_end) {
    rig_request(rig, VHOST_USER_GET_FEATURES, NULL, 0, NULL, 0);
    close_fd(&rig->vmm_fd);
    rig_run(rig);
    assert_true(rig->failed);
    assert_int_equal(rig->err.code, VHOST_CLOSED);
}

TEST(vmm_that_reads_no_replies_is_a_fault) {
    for (int i = 0; i < 100000 && !rig->failed; i++)
        rig_request(rig, VHOST_USER_GET_FEATURES, NULL, 0, NULL, 0);
    assert_fault("takes no replies");
}

TEST(oversized_request_is_a_fault) {
    struct vhost_header header = {VHOST_USER_SET_FEATURES, VHOST_USER_VERSION, UINT32_MAX};
    rig_send_bytes(rig, &header, sizeof header, NULL, 0);
    assert_fault("oversized");
}

TEST(short_request_is_a_fault) {
    rig_request_state(rig, VHOST_USER_SET_VRING_ADDR, 0, 0);
    assert_fault("too short");
}

TEST(unknown_request_is_a_fault) {
    rig_request(rig, UINT32_MAX, NULL, 0, NULL, 0);
    assert_fault("not supported");
}

TEST(third_ring_is_a_fault) {
    rig_request_state(rig, VHOST_USER_SET_VRING_NUM, VHOST_RINGS, RIG_RING_SIZE);
    assert_fault("no such ring");
}

TEST(ring_size_must_be_a_power_of_two) {
    rig_request_state(rig, VHOST_USER_SET_VRING_NUM, VHOST_TX, 100);
    assert_fault("bad size");
}

TEST(ring_that_runs_off_the_end_of_ram_is_a_fault) {
    set_used_address(RIG_VMM_ADDRESS + RIG_RAM_BYTES - 64);
    assert_fault("outside RAM");
}

TEST(misaligned_ring_is_a_fault) {
    set_used_address(RIG_VMM_ADDRESS + 1);
    assert_fault("misaligned");
}

TEST(taking_ram_from_under_a_running_ring_is_a_fault) {
    set_one_region((struct ram_layout){.len = RIG_RAM_BYTES}, rig->ram_fd);
    assert_fault("outside RAM");
}

TEST(region_longer_than_its_file_is_a_fault) {
    set_one_region((struct ram_layout){.len = RIG_RAM_BYTES, .file_offset = 1}, rig->ram_fd);
    assert_fault("longer than its file");
}

TEST(region_that_wraps_is_a_fault) {
    set_one_region((struct ram_layout){.guest_address = UINT64_MAX, .len = 2}, rig->ram_fd);
    assert_fault("wraps");
}

TEST(ram_that_could_shrink_is_a_fault) {
    AUTO_CLOSE int fd = memfd_create("unsealed", 0);
    assert_int_equal(ftruncate(fd, RIG_RAM_BYTES), 0);
    set_one_region((struct ram_layout){.len = RIG_RAM_BYTES}, fd);
    assert_fault("sealed");
}

TEST(more_regions_than_descriptors_is_a_fault) {
    union vhost_payload payload = {.table.count = UINT32_MAX};
    rig_request(rig, VHOST_USER_SET_MEM_TABLE, &payload, sizeof payload, &rig->ram_fd, 1);
    assert_fault("does not match");
}

TEST(descriptors_cannot_be_piled_up_within_a_request) {
    for (int i = 0; i <= RAM_MAX_REGIONS; i++) rig_send_bytes(rig, "", 1, &rig->ram_fd, 1);
    assert_fault("too many descriptors");
}

TEST(restarts_and_stray_descriptors_leak_nothing) {
    int before = count_open_fds();
    rig_request(rig, VHOST_USER_SET_OWNER, NULL, 0, &rig->ram_fd, 1);
    rig_stop(rig);
    rig_start(rig);
    assert_false(rig->failed);
    assert_int_equal(count_open_fds(), before);
}

TEST(kick_descriptor_that_is_always_ready_causes_no_spinning) {
    int ends[2];
    uint64_t index = VHOST_TX;
    assert_int_equal(pipe(ends), 0);
    close(ends[1]);
    rig_request(rig, VHOST_USER_SET_VRING_KICK, &index, sizeof index, &ends[0], 1);
    close(ends[0]);
    assert_int_equal(vsock_device_wait(&rig->device, 0, &rig->err), 0);
    assert_int_equal(rig->device.event_count, 0);
}

/* Confinement. */

struct call {
    long number, args[4];
};

/* The child makes raw system calls, since the sanitizers' wrappers add some of their own. */
static int status_after(struct call call) {
    pid_t pid = fork();
    if (pid == 0) {
        bool confined = vsock_confine(rig->device_fd, rig->listen_fd, &rig->err) == 0;
        if (confined) syscall(call.number, call.args[0], call.args[1], call.args[2], call.args[3], -1L, 0L);
        syscall(SYS_exit_group, !confined);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

TEST(filter_allows_what_the_device_needs) {
    assert_int_equal(status_after((struct call){SYS_fcntl, {rig->ram_fd, F_GET_SEALS}}), 0);
    assert_int_equal(status_after((struct call){SYS_accept4, {rig->listen_fd}}), 0);
    assert_int_equal(status_after((struct call){SYS_mmap, {0, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANON}}), 0);
}

TEST(filter_kills_on_any_reach_outward) {
    const struct call calls[] = {
        {SYS_openat, {AT_FDCWD, (long)""}},
        {SYS_newfstatat, {AT_FDCWD, (long)""}},
        {SYS_socket, {AF_UNIX, SOCK_STREAM}},
        {SYS_connect, {-1}},
        {SYS_sendmsg, {-1}},
        {SYS_accept4, {-1}},
        {SYS_execve, {(long)""}},
        {SYS_ioctl, {-1}},
        {SYS_fcntl, {-1, F_SETFL, O_ASYNC}},
        {SYS_mprotect, {0, 0, PROT_EXEC}},
        {SYS_mmap, {0, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANON}},
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        int status = status_after(calls[i]);
        assert_true(WIFSIGNALED(status));
        assert_int_equal(WTERMSIG(status), SIGSYS);
    }
}

static int start_rig(void **state) {
    (void)state;
    rig = rig_new(true);
    rig_start(rig);
    return rig->failed;
}

static int free_rig(void **state) {
    (void)state;
    rig_free(rig);
    return 0;
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start_rig, free_rig)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(looping_chain_is_a_fault),
        CASE(head_beyond_the_table_is_a_fault),
        CASE(link_beyond_the_table_is_a_fault),
        CASE(buffer_that_runs_off_the_end_of_ram_is_a_fault),
        CASE(buffer_that_wraps_into_ram_is_a_fault),
        CASE(buffer_of_too_many_pieces_is_a_fault),
        CASE(writable_packet_is_a_fault),
        CASE(read_only_receive_buffer_is_a_fault_and_is_not_written),
        CASE(receive_buffer_without_room_for_a_payload_is_a_fault),
        CASE(indirect_descriptor_is_a_fault),
        CASE(jump_in_the_offered_count_is_a_fault),
        CASE(config_holds_the_guest_cid_and_nothing_beyond),
        CASE(request_may_arrive_a_byte_at_a_time),
        CASE(vmm_closing_its_socket_is_the_normal_end),
        CASE(vmm_that_reads_no_replies_is_a_fault),
        CASE(oversized_request_is_a_fault),
        CASE(short_request_is_a_fault),
        CASE(unknown_request_is_a_fault),
        CASE(third_ring_is_a_fault),
        CASE(ring_size_must_be_a_power_of_two),
        CASE(ring_that_runs_off_the_end_of_ram_is_a_fault),
        CASE(misaligned_ring_is_a_fault),
        CASE(taking_ram_from_under_a_running_ring_is_a_fault),
        CASE(region_longer_than_its_file_is_a_fault),
        CASE(region_that_wraps_is_a_fault),
        CASE(ram_that_could_shrink_is_a_fault),
        CASE(more_regions_than_descriptors_is_a_fault),
        CASE(descriptors_cannot_be_piled_up_within_a_request),
        CASE(restarts_and_stray_descriptors_leak_nothing),
        CASE(kick_descriptor_that_is_always_ready_causes_no_spinning),
        CASE(filter_allows_what_the_device_needs),
        CASE(filter_kills_on_any_reach_outward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
