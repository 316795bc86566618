#include "guest/network/steering.h"

#include "guest/kernel.h"
#include "guest/network/own.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <stdint.h>
#include <sys/syscall.h>

#include <linux/bpf.h>

/* The sockets, each under the sum of its family and its protocol, which no two pairs share. */
static int map_fd = -1;

enum { R0, R1, R2, R3, CONTEXT = 6, SOCKET, FRAME = 10 };

/* clang-format off */
#define LOAD(to, member) {BPF_LDX | BPF_MEM | BPF_W, to, CONTEXT, offsetof(struct bpf_sk_lookup, member), 0}
#define LOAD_MAP(to, fd) {BPF_LD | BPF_IMM | BPF_DW, to, BPF_PSEUDO_MAP_FD, 0, fd}, {0}
#define STORE(offset, from) {BPF_STX | BPF_MEM | BPF_W, FRAME, from, offset, 0}
#define WITH(operation, to, from) {BPF_ALU64 | (operation) | BPF_X, to, from, 0, 0}
#define WITH_NUMBER(operation, to, number) {BPF_ALU64 | (operation) | BPF_K, to, 0, 0, number}
#define SKIP_IF(width, left, test, number, count) {(width) | (test) | BPF_K, left, 0, count, (int32_t)(number)}
#define SKIP(count) {BPF_JMP | BPF_JA, 0, 0, count, 0}
#define CALL(function) {BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##function}
#define EXIT {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}
/* clang-format on */

static int bpf(enum bpf_cmd command, union bpf_attr *attributes) {
    return (int)syscall(SYS_bpf, command, attributes, sizeof *attributes);
}

/* Only the route gives the guest's own address as the source of a packet to another one. */
static int load_program(void) {
    const struct bpf_insn program[] = {
        WITH(BPF_MOV, CONTEXT, R1),
        LOAD(R1, family),
        SKIP_IF(BPF_JMP32, R1, BPF_JEQ, AF_INET6, 5),

        LOAD(R2, remote_ip4),
        SKIP_IF(BPF_JMP32, R2, BPF_JNE, htonl(OWN_IP4), 23),
        LOAD(R2, local_ip4),
        SKIP_IF(BPF_JMP32, R2, BPF_JEQ, htonl(OWN_IP4), 21),
        SKIP(4),

        LOAD(R2, remote_ip6),
        SKIP_IF(BPF_JMP32, R2, BPF_JNE, htonl(OWN_IP6_HEAD), 18),
        LOAD(R2, local_ip6),
        SKIP_IF(BPF_JMP32, R2, BPF_JEQ, htonl(OWN_IP6_HEAD), 16),

        LOAD(R2, protocol),
        WITH(BPF_ADD, R2, R1),
        STORE(-4, R2),
        LOAD_MAP(R1, map_fd),
        WITH(BPF_MOV, R2, FRAME),
        WITH_NUMBER(BPF_ADD, R2, -4),
        CALL(map_lookup_elem),
        SKIP_IF(BPF_JMP, R0, BPF_JEQ, 0, 7),

        WITH(BPF_MOV, SOCKET, R0),
        WITH(BPF_MOV, R1, CONTEXT),
        WITH(BPF_MOV, R2, SOCKET),
        WITH_NUMBER(BPF_MOV, R3, 0),
        CALL(sk_assign),
        WITH(BPF_MOV, R1, SOCKET),
        CALL(sk_release),

        WITH_NUMBER(BPF_MOV, R0, SK_PASS), /* where all the long skips land */
        EXIT,
    };
    union bpf_attr load = {0};
    load.prog_type = BPF_PROG_TYPE_SK_LOOKUP;
    load.expected_attach_type = BPF_SK_LOOKUP;
    load.insns = (uintptr_t)program;
    load.insn_cnt = COUNT_OF(program);
    load.license = (uintptr_t) "";
    return bpf(BPF_PROG_LOAD, &load);
}

int steering_open(struct error *err) {
    map_fd = bpf(BPF_MAP_CREATE, &(union bpf_attr){.map_type = BPF_MAP_TYPE_SOCKMAP,
                                                   .key_size = sizeof(uint32_t),
                                                   .value_size = sizeof(uint64_t),
                                                   .max_entries = AF_INET6 + IPPROTO_UDP + 1});
    if (map_fd < 0) return kernel_lacks("CONFIG_BPF_SYSCALL, or socket maps", err);
    AUTO_CLOSE int program_fd = load_program();
    AUTO_CLOSE int namespace_fd = program_fd < 0 ? -1 : open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (program_fd >= 0 && namespace_fd < 0) return kernel_lacks("CONFIG_NET_NS", err);
    union bpf_attr link = {0};
    link.link_create.prog_fd = (uint32_t)program_fd;
    link.link_create.target_fd = (uint32_t)namespace_fd;
    link.link_create.attach_type = BPF_SK_LOOKUP;
    /* The program is attached for as long as this descriptor is open, and so it is never closed. */
    return program_fd < 0 || bpf(BPF_LINK_CREATE, &link) < 0 ? error_errno(err, "load a BPF program") : 0;
}

int steering_add(int family, int protocol, int fd, struct error *err) {
    uint32_t key = (uint32_t)(family + protocol);
    uint64_t value = (uint64_t)fd;
    union bpf_attr update = {0};
    update.map_fd = (uint32_t)map_fd;
    update.key = (uintptr_t)&key;
    update.value = (uintptr_t)&value;
    return bpf(BPF_MAP_UPDATE_ELEM, &update) < 0 ? error_errno(err, "steer to a socket") : 0;
}
