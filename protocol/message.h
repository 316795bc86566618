/* The messages of the link between host and guest. docs/protocol.md gives their meaning. */
#pragma once

#include "protocol/frame.h"

#define PROTOCOL_VERSION 1
#define PROTOCOL_OLDEST_VERSION 1
#define PROTOCOL_PORT 1789

#define MAX_JOBS 1024
#define DATA_MAX_BYTES (128 * KIB)
#define WINDOW_MIN_BYTES (4 * KIB)
#define WINDOW_MAX_BYTES (8 * MIB)
#define SECRET_BYTES 32
#define SECRET_MAX_TEXT_BYTES 1024

/* A guest with this capability takes freeze, and a greeting's next_secret. */
#define CAN_FREEZE "freeze"
/* One with this takes the `describe`, `attribute_prefix` and `attributes` of a start. */
#define CAN_DESCRIBE "describe"
/* One with this takes a greeting's `capture`, and tunnels. */
#define CAN_NETWORK "network"
/* One with this takes a tunnel's `is_framed`. */
#define CAN_FRAME "framed_tunnels"
/* One with this takes the leases of a start. */
#define CAN_LEASE "lease"
/* An operation; see trust.h. */
#define CAN_TRUST "trust"
/* An operation: like "run", but it leaves the command running, and ends once the start's `check` passes. */
#define CAN_BRING_UP "bring_up"
/* An operation, which mounts volumes. A guest that has it also takes the `mount` of a start. */
#define CAN_MOUNT "mount"

#define START_LOG "/var/log/kiln-start.log"
#define LEASE_FOLDER "/run/kiln-leases/"

#define MAX_OUTBOUND_TUNNELS 768
#define MAX_INBOUND_TUNNELS 256
#define MAX_TUNNELS (MAX_OUTBOUND_TUNNELS + MAX_INBOUND_TUNNELS)
#define MAX_TUNNELS_DIALLED 16 /* and not yet answered by the guest */
#define HOST_NAME_MAX_LEN 253

/* These numbers are on the wire. */
enum message_type {
    MSG_UNKNOWN,
    MSG_HELLO,
    MSG_PING,
    MSG_PONG,
    MSG_SHUTDOWN,
    MSG_START,
    MSG_ATTACH,
    MSG_DETACH,
    MSG_STARTED,
    MSG_DATA,
    MSG_CREDIT,
    MSG_GAP,
    MSG_END,
    MSG_SIGNAL,
    MSG_RESIZE,
    MSG_USAGE,
    MSG_EXIT,
    MSG_RELEASE,
    MSG_KILL,
    MSG_KILLED,
    MSG_REFUSE,
    MSG_FREEZE,
    MSG_FROZEN,
    MSG_LOOKUP,
    MSG_CONNECT,
    MSG_VERDICT,
    MSG_TUNNEL,
    MSG_COUNT,
};

enum lane { LANE_INPUT, LANE_STDOUT, LANE_STDERR, LANE_COUNT };
enum target { TARGET_PROCESS, TARGET_GROUP, TARGET_TREE };
enum cause { CAUSE_NONE, CAUSE_OUT_OF_MEMORY, CAUSE_CPU_TIME, CAUSE_NOT_RUNNABLE };

struct hello {
    uint64_t version, oldest;
    const char *const *capabilities;
    /* From the host. */
    struct bytes secret, next_secret, entropy;
    uint64_t session, time_ns;
    const char *hostname, *machine_id;
    bool compress, capture;
    /* From the guest. */
    struct numbers jobs;
    const char *capture_fault;
};

struct refuse {
    uint64_t error;
};

struct freeze {
    bool flush, scrub;
};

struct window_size {
    uint64_t rows, columns;
};

struct leases {
    const char *const *names; /* of files in LEASE_FOLDER */
    struct numbers sizes, times_ms;
    struct bytes masked, mask; /* the values, one after another, are the exclusive or of these */
};

struct start {
    const char *operation, *user;
    uint64_t window;
    bool input, quiet_start;
    /* For "run". */
    const char *const *argv, *const *env;
    const char *workdir;
    bool terminal;
    struct window_size size;
    uint64_t cpu_time_ms, max_memory_bytes, max_processes;
    struct leases leases;
    const char *const *check;
    uint64_t patience_ms; /* for that */
    /* For the others. */
    const char *path, *new_path;
    bool recursive, describe;
    uint64_t depth, interval_ms;
    const char *attribute_prefix;
    const char *const *attributes;
    /* For "mount", with patience_ms. */
    const char *const *paths;
    /* For work in a volume. */
    const char *mount;
    bool exclusive, no_parents;
    int64_t uid, gid, mode; /* -1 for none */
};

struct attach {
    uint64_t stdout_offset, stderr_offset;
};

struct started {
    uint64_t pid;
    uint64_t input_offset, signal_sequence; /* where a host that has lost its own count goes on */
    uint64_t run_ms;                        /* as in the exit, if the command is over already */
};

/* The body of data, credit, gap and end. */
struct flow {
    uint64_t lane, offset;
    struct bytes bytes;
    uint64_t unpacked_len, checksum; /* the wire's business */
};

struct signal {
    uint64_t sequence, number, target;
};

struct usage {
    uint64_t cpu_ms, peak_memory_bytes, read_bytes, written_bytes, oom_kills;
};

struct exit {
    uint64_t code, signal, cause, error;
    const char *message;
    struct usage usage;
    uint64_t run_ms; /* 0 if unknown */
};

/* The body of lookup and connect. */
struct destination {
    const char *name;
    struct bytes address; /* if there is no name */
    uint64_t port;
};

struct tunnel_request {
    struct bytes secret;
    uint64_t port;  /* in the guest, unless the stream is that of a connect */
    bool is_framed; /* see pieces.h */
};

struct message {
    FRAME_HEAD;
    union {
        struct hello hello;
        struct refuse refuse, verdict;
        struct freeze freeze;
        struct start start;
        struct attach attach;
        struct started started;
        struct flow flow;
        struct signal signal;
        struct window_size resize;
        struct usage usage;
        struct exit exit;
        struct destination destination;
        struct tunnel_request tunnel;
    };
};

extern const struct vocabulary message_vocabulary;

/* Fails unless this side and the one that sent `hello` have a version in common. */
int hello_check_version(const struct hello *hello, struct error *err);

bool hello_offers(const struct hello *hello, const char *capability);

/* Turns a secret as people keep it in a file into the bytes of a greeting. */
int secret_from_text(uint8_t secret[static SECRET_BYTES], const char *text, struct error *err);
