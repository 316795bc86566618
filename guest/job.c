#include "guest/job.h"

#include "guest/launch.h"
#include "guest/leases.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

/* How long children that hold the command's pipes may go on adding to its output. */
#define DRAIN_MS 200
#define CPU_CHECK_MIN_MS 20
#define TIDY_UP_MS 2000
#define QUIET_START_MS 50
#define DYING_CHECK_MS 5
#define LINGERING_CHECK_MS 5000

static bool pipes_change_owners(void) {
    static int answer = -1;
    int ends[2];
    if (answer >= 0 || pipe2(ends, O_CLOEXEC) < 0) return answer;
    answer = fchown(ends[0], 1, 1) == 0;
    close(ends[0]);
    close(ends[1]);
    return answer;
}

/* In Debian 12's gVisor a pipe stays its maker's, so the job's user has to be that. */
static int open_pipes(struct job *job, const struct start *start, struct child_fds *fds, struct error *err) {
    struct user user;
    bool acts_as_user =
        !pipes_change_owners() && user_find(start->user, &user, err) == 0 && seteuid(user.uid) == 0;
    int status = pipes_open(&job->pipes, start, &job->task, fds->stdio, err);
    return acts_as_user && seteuid(0) < 0 ? error_errno(err, "become root again") : status;
}

static int spawn(struct job *job, const struct start *start, struct error *err) {
    struct child_fds fds;
    if (open_pipes(job, start, &fds, err) < 0) return -1;
    if (leases_grant(job->id, start, err) < 0) return -1;
    job->cell = job->containment->open(start, err);
    if (!job->cell) return -1;

    int ends[2] = {-1, -1};
    AUTO_CLOSE int childs_end = pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 ? ends[1] : -1;
    fds.report = childs_end;
    fds.ringer = job->pipes.ringer[0];
    if (childs_end < 0) return error_errno(err, "open a pipe");
    job->report_pipe = (struct watch){.fd = ends[0]};
    job->watch_reports_ms = monotonic_ms() + (start->quiet_start ? QUIET_START_MS : 0);

    job->launch = job->containment->launch_into && launch_suits(start) ? launch_new(start, &fds) : NULL;
    job->pid = job->launch ? job->containment->launch_into(job->cell, job->launch)
                           : job->containment->fork_into(job->cell);
    if (job->pid == 0) child_main(start, &fds);
    pipes_child_was_born(&job->pipes);
    return job->pid < 0 ? error_errno(err, "start a process") : 0;
}

static void close_report_pipe(struct job *job) {
    watch_close(&job->report_pipe);
    free(TAKE(job->launch));
}

static void close_cell(struct job *job) {
    watch_close(&job->cell_changes);
    if (job->cell) job->containment->close(TAKE(job->cell));
}

static void note_failure(struct job *job) {
    job->error.message[sizeof job->error.message - 1] = '\0';
    job->exit.error = (uint64_t)job->error.code;
    job->exit.message = job->error.message;
}

static void note_run_time(struct job *job) {
    job->exit.run_ms = MAX(monotonic_ms() - job->started_ms, 1);
}

void job_start(struct job *job, const struct start *start) {
    job->cell_changes = job->report_pipe = NO_WATCH;
    job->cpu_time_ms = start->cpu_time_ms;
    job->started_ms = monotonic_ms();
    job->tidies_up = worker_tidies_up(start->operation);
    job->is_attached = job->has_reader = true;
    if (spawn(job, start, &job->error) == 0) return;

    note_failure(job);
    leases_end(job->id);
    job->pid = 0;
    note_run_time(job);
    close_report_pipe(job);
    close_cell(job);
    pipes_close(&job->pipes);
    job->state = JOB_EXITED;
}

static void kill_when_due(struct job *job) {
    if (!job->kill_at_ms || !job->cell) return;
    if (monotonic_ms() < job->kill_at_ms) {
        task_schedule_at(&job->task, job->kill_at_ms);
        return;
    }
    job->containment->signal(job->cell, SIGKILL);
    job->kill_at_ms = 0;
}

/* Discarding the pipes ends the input. A worker that was killed outright would leave its half-written file
 * on the disk, as overlayfs has nameless files only from Linux 6.10 on. */
void job_kill(struct job *job) {
    if (job->state <= JOB_EXITED) job->kill_at_ms = monotonic_ms() + (job->tidies_up ? TIDY_UP_MS : 0);
    kill_when_due(job);
    leases_end(job->id);
    pipes_discard(&job->pipes);
    job->state = JOB_KILLING;
    job->is_attached = true;
}

void job_disown(struct job *job) {
    if (job->state < JOB_EXITED) job_kill(job);
    pipes_discard(&job->pipes);
    job->state = JOB_RELEASED;
}

void job_reaped(struct job *job, int wait_status, const struct rusage *used) {
    if (job->state != JOB_RUNNING) return;
    if (job->containment->on_reaped) job->containment->on_reaped(job->cell, used);
    job->state = JOB_DRAINING;
    leases_end(job->id);
    job->drain_until_ms = monotonic_ms() + DRAIN_MS;
    note_run_time(job);
    job->exit.code = WIFEXITED(wait_status) ? (uint64_t)WEXITSTATUS(wait_status) : 0;
    job->exit.signal = WIFSIGNALED(wait_status) ? (uint64_t)WTERMSIG(wait_status) : 0;
    job->report_pipe.ready = job->report_pipe.fd >= 0;
    pipes_command_exited(&job->pipes);
}

/* A quick command that nobody is waiting to see start wakes the supervisor only once, at its end. Until then
 * the pipe is read only when something else has happened. */
static void await_reports(struct job *job) {
    if (job->report_pipe.fd < 0 || job->report_pipe.task) return;
    if (monotonic_ms() < job->watch_reports_ms)
        task_schedule_at(&job->task, job->watch_reports_ms);
    else if (watch_add(&job->report_pipe, EPOLLIN, &job->task) < 0)
        task_schedule_at(&job->task, monotonic_ms() + QUIET_START_MS);
}

static void read_reports(struct job *job) {
    job->report_pipe.ready |= job->report_pipe.fd >= 0 && !job->report_pipe.task;
    while (job->report_pipe.ready) {
        struct report report;
        ssize_t got = read(job->report_pipe.fd, &report, sizeof report);
        if (got < 0) {
            job->report_pipe.ready = false;
        } else if (got != sizeof report) {
            job->has_started |= !job->exit.error;
            close_report_pipe(job);
        } else if (report.kind == REPORT_READY) {
            job->has_started = true;
        } else {
            job->error = report.error;
            note_failure(job);
            if (report.kind == REPORT_NOT_RUNNABLE) job->exit.cause = CAUSE_NOT_RUNNABLE;
        }
    }
}

/* Looks again at the earliest moment at which the limit could have been reached. */
static void limit_cpu_time(struct job *job) {
    if (!job->cpu_time_ms || !job->cell) return;
    uint64_t now_ms = monotonic_ms();
    if (now_ms >= job->next_cpu_check_ms) {
        struct usage usage;
        job->containment->measure(job->cell, &usage);
        if (usage.cpu_ms >= job->cpu_time_ms) {
            job->containment->signal(job->cell, SIGKILL);
            if (job->state == JOB_RUNNING) job->exit.cause = CAUSE_CPU_TIME;
            job->cpu_time_ms = 0;
            return;
        }
        uint64_t soonest_ms = MIN(job->cpu_time_ms - usage.cpu_ms, UINT32_MAX) / (uint64_t)get_nprocs();
        job->next_cpu_check_ms = now_ms + MAX(soonest_ms, CPU_CHECK_MIN_MS);
    }
    task_schedule_at(&job->task, job->next_cpu_check_ms);
}

static void settle_exit(struct job *job) {
    struct exit *exit = &job->exit;
    job->state = JOB_EXITED;
    bool is_over = job->containment->is_empty(job->cell);
    job->containment->measure(job->cell, &exit->usage);
    if (is_over) close_cell(job);

    /* A shell whose child was killed exits with 128 + the signal. */
    bool was_killed = exit->signal == SIGKILL || exit->code == 128 + SIGKILL;
    if (exit->cause == CAUSE_CPU_TIME && !was_killed) exit->cause = CAUSE_NONE;
    if (exit->cause == CAUSE_NONE && was_killed && exit->usage.oom_kills) exit->cause = CAUSE_OUT_OF_MEMORY;
}

static bool is_cell_empty(struct job *job) {
    if (!job->cell) return true;
    if (!job->containment->watch)
        task_schedule_at(&job->task,
                         monotonic_ms() + (job->state == JOB_KILLING ? DYING_CHECK_MS : LINGERING_CHECK_MS));
    else if (job->cell_changes.fd < 0 &&
             watch_open(&job->cell_changes, job->containment->watch(job->cell), EPOLLPRI, &job->task) < 0)
        return true;
    return job->containment->is_empty(job->cell);
}

bool job_advance(struct job *job) {
    read_reports(job);
    await_reports(job);
    limit_cpu_time(job);
    kill_when_due(job);
    if (job->state == JOB_DRAINING) {
        if (monotonic_ms() >= job->drain_until_ms)
            pipes_last_call(&job->pipes);
        else
            task_schedule_at(&job->task, job->drain_until_ms);
    }
    pipes_pump(&job->pipes, job->has_reader);

    if (job->state == JOB_DRAINING && pipes_have_ended(&job->pipes)) settle_exit(job);
    if (job->state == JOB_KILLING && is_cell_empty(job)) job->state = JOB_KILLED;
    return job->state != JOB_RELEASED || !is_cell_empty(job) || job->launch;
}

void job_close(struct job *job) {
    pipes_close(&job->pipes);
    close_report_pipe(job);
    close_cell(job);
}
