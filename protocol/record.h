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
    RECORD_MEMBER,
    RECORD_PLACE,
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

enum member_kind {
    MEMBER_FILE = 1,
    MEMBER_FOLDER,
    MEMBER_SYMLINK,
    MEMBER_LINK, /* another name for an earlier member */
    MEMBER_PIPE,
    MEMBER_CHARACTER_DEVICE,
    MEMBER_BLOCK_DEVICE,
    MEMBER_REMOVAL, /* in a layer: of what those below have at that path */
};

/* A file with all that an image keeps of it. Content records with exactly its size follow. */
struct member {
    const char
        *path; /* relative; "." for a folder that is copied, which the destination becomes if it is missing */
    uint64_t kind, mode, uid, gid, size_bytes, device;
    int64_t modified_s;
    const char *target;
    bool is_opaque;          /* a folder in a layer, which hides what those below have in it */
    bool is_named;           /* a file that was asked for by itself, and so may take the destination's name */
    struct bytes attributes; /* for each: its name, a NUL, a 16-bit little-endian length, and its value */
};

/* Where the members that follow go. */
struct place {
    const char *destination; /* a folder if it is one already, or ends in a slash */
    const char *user;        /* at whose home a relative one starts */
    const char *owner;       /* of the members and of the folders that are made; empty to keep theirs */
    uint64_t mode;
    bool sets_mode;
};

struct record {
    FRAME_HEAD;
    union {
        struct file_entry entry;
        struct content content;
        struct change change;
        struct stats stats;
        struct trace trace;
        struct member member;
        struct place place;
    };
};

extern const struct vocabulary record_vocabulary;

/* An entry record with all that a stat holds. */
struct record record_from_stat(const char *path, const struct stat *status);

struct attribute {
    const char *name;
    struct bytes value;
};

/* Adds to a member's attributes, if it is of a kind that images keep. Returns -1 when out of memory. */
int attributes_add(struct buffer *attributes, struct attribute attribute);
/* Takes the first off them. Returns false if there is no whole one. */
bool attributes_next(struct bytes *attributes, struct attribute *attribute);
bool attribute_is_kept(const char *name);
