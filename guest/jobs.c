#include "guest/jobs.h"

#include "guest/job.h"
#include "guest/leases.h"
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    const struct containment *containment;
    struct list all, sending;
    struct task *link_task;
    struct task reaper;
    struct watch signals;
} jobs;

static void run_job(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, task);
    if (job_advance(job)) {
        list_append(&jobs.sending, &job->in_sending);
    } else {
        job_close(job);
        task_cancel(task);
        list_remove(&job->in_all);
        list_remove(&job->in_sending);
        free(job);
    }
    if (jobs.link_task) task_schedule(jobs.link_task);
}

/* SIGCHLDs merge, so each one means "reap until there is nothing left". Orphans match no job. */
static void reap(struct task *task) {
    (void)task;
    struct signalfd_siginfo ignored;
    if (read(jobs.signals.fd, &ignored, sizeof ignored) < 0 && errno != EAGAIN) return;

    int status;
    struct rusage used;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &used)) > 0;) {
        LIST_EACH (struct job, job, &jobs.all, in_all) {
            if (job->pid != pid) continue;
            job_reaped(job, status, &used);
            task_schedule(&job->task);
        }
    }
}

int jobs_open(const struct containment *containment, struct error *err) {
    jobs.containment = containment;
    jobs.reaper.run = reap;
    list_init(&jobs.all);
    list_init(&jobs.sending);
    leases_open();

    /* Jobs inherit what is ignored here, and systemd starts its services with SIGPIPE ignored. */
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);

    /* SIGPIPE is blocked, not ignored, or a child that had only just been forked would lose one. */
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGCHLD);
    sigaddset(&mask, SIGPIPE);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    sigdelset(&mask, SIGPIPE);
    if (watch_open(&jobs.signals, signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC), EPOLLIN, &jobs.reaper) < 0)
        return error_errno(err, "watch for children");
    return containment->prepare(err);
}

void jobs_set_link(struct task *link_task) {
    jobs.link_task = link_task;
    leases_set_hosted(link_task);
    LIST_EACH (struct job, job, &jobs.all, in_all) job->is_attached = false;
}

void jobs_disown(void) {
    LIST_EACH (struct job, job, &jobs.all, in_all) {
        job_disown(job);
        task_schedule(&job->task);
    }
}

size_t jobs_list(uint64_t ids[static MAX_JOBS]) {
    size_t count = 0;
    LIST_EACH (struct job, job, &jobs.all, in_all)
        if (job->state != JOB_RELEASED && count < MAX_JOBS) ids[count++] = job->id;
    return count;
}

bool jobs_are_released(void) {
    LIST_EACH (struct job, job, &jobs.all, in_all)
        if (job->state != JOB_RELEASED) return false;
    return true;
}

static struct job *find_job(uint64_t id) {
    LIST_EACH (struct job, job, &jobs.all, in_all)
        if (job->id == id && job->state != JOB_RELEASED) return job;
    return NULL;
}

static int start_job(const struct message *message, struct wire *wire, struct error *err) {
    const struct start *start = &message->start;
    if (start->window < WINDOW_MIN_BYTES || start->window > WINDOW_MAX_BYTES)
        return error_set(err, EPROTO, "a job's window is out of range");

    uint64_t ids[MAX_JOBS];
    struct job *job = jobs_list(ids) < MAX_JOBS ? calloc(1, sizeof *job) : NULL;
    if (!job) {
        struct exit refusal = {.error = EAGAIN, .message = "the sandbox has no room for another job"};
        return wire_send(wire, &(struct message){MSG_EXIT, message->stream, .exit = refusal}, err);
    }
    job->id = message->stream;
    job->containment = jobs.containment;
    job->task.run = run_job;
    list_append(&jobs.all, &job->in_all);
    job_start(job, start);
    task_schedule(&job->task);
    return 0;
}

int jobs_receive(const struct message *message, struct wire *wire, struct error *err) {
    struct job *job = find_job(message->stream);
    if (message->type == MSG_START)
        return job ? error_set(err, EPROTO, "a job's id is used twice") : start_job(message, wire, err);
    if (!job && message->type == MSG_KILL)
        return wire_send(wire, &(struct message){.type = MSG_KILLED, .stream = message->stream}, err);
    if (!job) return 0;
    task_schedule(&job->task);
    return job_receive(job, message, err);
}

int jobs_send(struct wire *wire, struct loans *loans, struct error *err) {
    for (struct list *node;
         loans->count < MAX_LOANS && wire_has_room(wire) && (node = list_pop(&jobs.sending));) {
        struct message message;
        if (!job_next_message(CONTAINER_OF(node, struct job, in_sending), &message)) continue;
        list_append(&jobs.sending, node);
        if (wire_lend(wire, &message, loans, err) < 0) return -1;
    }
    return !list_is_empty(&jobs.sending);
}
