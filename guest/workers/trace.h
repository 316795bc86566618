/* The parts of the worker that reports what is done in the VM. None of them ever waits for the host, and the
 * kernel never waits for them: what does not fit in a queue is dropped, and the host is told so. */
#pragma once

#include "guest/workers/workers.h"
#include <sys/fanotify.h>

/* trace.c: the way to the host. */
struct tracer {
    struct buffer *out;
    bool has_missed; /* and has yet to say so */
};

void tracer_report(struct tracer *tracer, struct trace trace);

/* trace_events.c: fanotify. */
typedef struct fanotify_event_metadata file_event;

/* Opens a queue of `events` on the whole file system of the folder, which is relative to `at_fd`. */
int events_open(unsigned flags, uint64_t events, int at_fd, const char *folder, struct error *err);
/* Hands on some of the events that wait, and closes their descriptors. Returns false if there were none. */
bool events_read(struct tracer *tracer, int fd, void (*on_event)(const file_event *event, void *data),
                 void *data);
/* Where a link in /proc leads, or led until the file was removed; empty if that cannot be told. */
void path_of_link(const char *link, char path[static PATH_MAX]);
void path_of_fd(int fd, char path[static PATH_MAX]);

/* trace_programs.c: the programs that are started. */
#define MAX_OPENINGS 4096

struct programs {
    struct tracer *tracer;
    int starts_fd, openings_fd;
    struct opening {
        pid_t pid;
        bool is_reported;
        char *path;
    } openings[MAX_OPENINGS]; /* the latest, in a ring */
    size_t oldest;
};

int programs_open(struct programs *programs, struct error *err);
void programs_read(struct programs *programs);

/* trace_changes.c: the files that are changed. */
#define RECENT_PATHS 4096

struct changes {
    struct tracer *tracer;
    int writes_fd, names_fd; /* the second is -1 where names cannot be followed */
    int disk_fd;             /* a folder of the file system that has the names */
    const char *root;        /* where on that the VM's root is */
    bool was_outside_root;   /* the last name */
    struct recent_path {
        uint64_t hash, until_ms;
    } recent[RECENT_PATHS];
};

int changes_open(struct changes *changes, struct error *err);
/* Returns false if there were none. */
bool changes_read(struct changes *changes);
