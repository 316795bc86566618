/* One job's life: its process, its end, and what the host has still to be told of them.
 *
 *   RUNNING --reaped--> DRAINING --outputs end--> EXITED --release--> RELEASED --cell empty--> freed
 *      \_________________________\__________________\-----kill-----> KILLING --cell empty, told--> freed
 *
 * A job knows nothing of links, and so outlives them. */
#pragma once

#include "guest/child.h"
#include "guest/pipes.h"
#include "guest/platform.h"

enum job_state { JOB_RUNNING, JOB_DRAINING, JOB_EXITED, JOB_KILLING, JOB_KILLED, JOB_RELEASED };

struct job {
    uint64_t id;
    enum job_state state;
    struct list in_all, in_sending;
    struct task task;

    const struct containment *containment;
    struct cell *cell;     /* NULL once the job has exited and left no process behind */
    struct launch *launch; /* while the child may be using it */
    struct watch cell_changes, report_pipe;
    struct pipes pipes;
    pid_t pid;
    bool has_started;
    bool tidies_up; /* when its input is cut short */

    uint64_t started_ms, cpu_time_ms, next_cpu_check_ms, drain_until_ms, signals_seen, watch_reports_ms;
    uint64_t kill_at_ms; /* 0 unless a kill is due */
    struct exit exit;
    struct error error; /* what exit.message points into */

    bool is_attached; /* to the present link */
    bool has_reader;  /* stays true while a link is down, so that nothing is lost */
    bool told_started, told_exit, owes_usage;
    unsigned next_output;     /* they take turns */
    uint64_t backlog_ends[2]; /* of the outputs, at the latest attach */
};

/* Forks the job's process. If that fails the job has exited, with the error. */
void job_start(struct job *job, const struct start *start);
void job_kill(struct job *job);
void job_reaped(struct job *job, int wait_status, const struct rusage *used);
/* Does all that is due. Returns false once nothing is left of the job but its memory. */
bool job_advance(struct job *job);
void job_close(struct job *job);
/* Kills it if it is running, and releases it. */
void job_disown(struct job *job);

/* Carries out a message from the host about this job. */
int job_receive(struct job *job, const struct message *message, struct error *err);
/* Fills in the next message for the host, if there is one. */
bool job_next_message(struct job *job, struct message *message);
