/* Records: the frames that file operations, stats and traces send inside a job's own byte stream. */
#pragma once

#include "protocol/frame.h"
#include <sys/stat.h>

/* These numbers are on the wire. */
enum record_type {
    RECORD_UNKNOWN,
    RECORD_ENTRY,
    RECORD_CONTENT,
    RECORD_FINISH,
    RECORD_CHANGE,
    RECORD_STATS,
    RECORD_TRACE,
    RECORD_COUNT,
};
enum entry_type { ENTRY_FILE = 1, ENTRY_FOLDER, ENTRY_SYMLINK, ENTRY_SPECIAL };
enum change_kind { CHANGE_CREATED = 1, CHANGE_WRITTEN, CHANGE_REMOVED, CHANGE_RENAMED, CHANGE_ATTRIBUTES };
enum deed { DEED_PROCESS_STARTED = 1, DEED_FILE_CHANGED, DEEDS_MISSED };

struct file_entry {
    const char *path; /* in a tree, one name */
    uint64_t depth;   /* in a tree; the root's is 0 */
    uint64_t type, mode, size_bytes, uid, gid;
    int64_t modified_s;
    uint64_t modified_ns;
    const char *target, *owner, *group;
    uint64_t target_type, target_mode;
    const char *const *attributes;
};

struct content {
    struct bytes bytes;
};

struct change {
    uint64_t kind;
    const char *path;
    struct file_entry entry; /* of type 0 if there is none */
};

struct stats {
    uint64_t uptime_ms, cpus, cpu_ms;
    uint64_t memory_total_bytes, memory_used_bytes, memory_cache_bytes;
    uint64_t disk_total_bytes, disk_used_bytes, read_bytes, written_bytes;
};

struct trace {
    uint64_t deed, pid;
    const char *path;
    const char *const *argv;
};

struct record {
    FRAME_HEAD;
    union {
        struct file_entry entry;
        struct content content;
        struct change change;
        struct stats stats;
        struct trace trace;
    };
};

extern const struct vocabulary record_vocabulary;

/* An entry record with all that a stat holds. */
struct record record_from_stat(const char *path, const struct stat *status);
