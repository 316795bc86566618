#include "guest/pipes.h"

#include "guest/platform.h"
#include "guest/ringer.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#define TERMINAL_BUFFER_BYTES (128 * KIB) /* more than the kernel holds between slave and master */
#define EOF_REPEAT_MS 250

static int duplicate(int fd) {
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* Only the supervisor's end is non-blocking. */
static int open_pipe(struct watch *ours, int *theirs, uint32_t events, struct task *task, uint64_t window) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return -1;
    int our_end = events == EPOLLOUT;
    *theirs = ends[!our_end];
    fcntl(ends[our_end], F_SETFL, O_NONBLOCK);
    if (window > 256 * KIB) fcntl(ends[our_end], F_SETPIPE_SZ, (int)MIN(window / 2, MIB));
    return watch_open(ours, ends[our_end], events, task);
}

static int open_plain(struct pipes *pipes, const struct start *start, int child_fds[static LANE_COUNT]) {
    if (start->input &&
        open_pipe(&pipes->input_pipe, &pipes->childs_input, EPOLLOUT, pipes->task, start->window) < 0)
        return -1;
    if (!start->input) pipes->childs_input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    child_fds[0] = pipes->childs_input;
    if (child_fds[0] < 0) return -1;
    for (int i = 0; i < 2; i++) {
        struct output *output = &pipes->outputs[i];
        if (open_pipe(&output->pipe, &output->childs_end, EPOLLIN, pipes->task, start->window) < 0) return -1;
        child_fds[i + 1] = output->childs_end;
    }
    return 0;
}

/* gVisor has only the way by its name, which a job could tamper with. */
static int open_slave(int master) {
    int flags = O_RDWR | O_NOCTTY | O_CLOEXEC, fd = ioctl(master, TIOCGPTPEER, flags);
    char name[32];
    return fd < 0 && errno == ENOTTY && ptsname_r(master, name, sizeof name) == 0 ? open(name, flags) : fd;
}

static int open_terminal(struct pipes *pipes, const struct start *start, int child_fds[static LANE_COUNT]) {
    int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (watch_open(&pipes->input_pipe, master, EPOLLOUT, pipes->task) < 0 || unlockpt(master) < 0 ||
        watch_open(&pipes->outputs[0].pipe, duplicate(master), EPOLLIN, pipes->task) < 0)
        return -1;
    pipes->slave_fd = open_slave(master);

    struct termios modes;
    if (pipes->slave_fd < 0 || tcgetattr(pipes->slave_fd, &modes) < 0) return -1;
    modes.c_iflag |= IUTF8;
    tcsetattr(pipes->slave_fd, TCSANOW, &modes);
    pipes_resize(pipes, start->size);
    if (platform->needs_ringers && pipe2(pipes->ringer, O_CLOEXEC | O_NONBLOCK) < 0) return -1;
    for (int i = 0; i < LANE_COUNT; i++) child_fds[i] = pipes->slave_fd;
    return 0;
}

/* Returns how many bytes the pipe took. */
static size_t write_input(struct receiver *input, struct bytes bytes) {
    struct pipes *pipes = CONTAINER_OF(input, struct pipes, input);
    struct watch *pipe = &pipes->input_pipe;
    int number = 0;
    if (pipes->ringer[1] >= 0 && bytes.len &&
        (bytes.len = ringer_find_key(pipes->slave_fd, bytes, &number)) == 0) {
        ringer_ring_for_key(pipes->ringer[1], number, bytes.data[0]);
        return 1;
    }
    ssize_t written = pipe->ready ? write(pipe->fd, bytes.data, bytes.len) : 0;
    pipe->ready = written > 0;
    return (size_t)MAX(written, 0);
}

int pipes_open(struct pipes *pipes, const struct start *start, struct task *task,
               int child_fds[static LANE_COUNT], struct error *err) {
    struct ring ring = {.capacity = start->window};
    *pipes = (struct pipes){
        .task = task,
        .input_pipe = NO_WATCH,
        .childs_input = -1,
        .input = {.lane = LANE_INPUT, .ring = ring, .bypass = write_input},
        .outputs = {{.pipe = NO_WATCH, .childs_end = -1, .sender = {.lane = LANE_STDOUT, .ring = ring}},
                    {.pipe = NO_WATCH,
                     .childs_end = -1,
                     .sender = {.lane = LANE_STDERR, .ring = ring, .closed = start->terminal}}},
        .is_terminal = start->terminal,
        .slave_fd = -1,
        .ringer = {-1, -1},
    };
    if ((start->terminal ? open_terminal : open_plain)(pipes, start, child_fds) == 0) return 0;
    return error_errno(err, "open the job's %s", start->terminal ? "terminal" : "pipes");
}

/* A terminal's end of file lasts for one read, and is lost if it is typed just before a program switches
 * to raw mode, as shells do for each prompt. So it is typed again and again. */
static void type_eof(struct pipes *pipes) {
    struct termios modes;
    uint64_t now_ms = monotonic_ms();
    if (pipes->slave_fd < 0) return;
    if (now_ms >= pipes->next_eof_ms && tcgetattr(pipes->slave_fd, &modes) == 0) {
        write_all(pipes->input_pipe.fd, &modes.c_cc[VEOF], 1);
        pipes->next_eof_ms = now_ms + EOF_REPEAT_MS;
    }
    task_schedule_at(pipes->task, pipes->next_eof_ms);
}

/* Input that the job will not read stays in the ring, which stops the host from sending more. */
static void pump_input(struct pipes *pipes) {
    struct watch *pipe = &pipes->input_pipe;
    struct ring *ring = &pipes->input.ring;
    while (pipe->ready && ring->len) ring_consume(ring, write_input(&pipes->input, ring_peek(ring, 0)));
    if (!receiver_is_drained(&pipes->input)) return;
    if (pipes->is_terminal)
        type_eof(pipes);
    else
        watch_close(pipe);
}

/* Reads into `room`, and notes an empty or closed pipe. A terminal's master gives EIO for closed. */
static size_t read_output(struct output *output, void *room, size_t len) {
    ssize_t got = read(output->pipe.fd, room, len);
    if (got > 0) return (size_t)got;
    output->pipe.ready = false;
    if (got == 0 || errno != EAGAIN) watch_close(&output->pipe);
    output->sender.closed |= output->pipe.fd < 0 || output->is_last_call;
    return 0;
}

static void pump_output(struct output *output, bool has_reader) {
    struct sender *sender = &output->sender;
    if (!output->pipe.ready) return;
    if (sender->closed) {
        /* Closing the pipe instead would kill a background child with SIGPIPE. */
        uint8_t discarded[16 * KIB];
        read_output(output, discarded, sizeof discarded);
        task_schedule(output->pipe.task);
        return;
    }
    if (!has_reader && ring_room(&sender->ring) == 0) sender_drop(sender, sender->ring.capacity / 8);

    size_t len;
    uint8_t *room = ring_reserve(&sender->ring, &len);
    if (!room) task_schedule_at(output->pipe.task, monotonic_ms() + 100); /* out of memory, for now */
    if (!room || len == 0) return;
    size_t got = read_output(output, room, len);
    sender->ring.len += got;
    output->last_bytes -= MIN(got, output->last_bytes);
    sender->closed |= output->is_last_call && output->last_bytes == 0;
    if (got) task_schedule(output->pipe.task);
}

void pipes_pump(struct pipes *pipes, bool has_reader) {
    pump_input(pipes);
    for (int i = 0; i < 2; i++) pump_output(&pipes->outputs[i], has_reader);
}

void pipes_resize(const struct pipes *pipes, struct window_size size) {
    struct winsize window = {.ws_row = (unsigned short)size.rows, .ws_col = (unsigned short)size.columns};
    if (pipes->is_terminal) ioctl(pipes->input_pipe.fd, TIOCSWINSZ, &window);
    if (pipes->ringer[1] >= 0) ringer_ring(pipes->ringer[1], SIGWINCH);
}

bool pipes_signal_foreground(const struct pipes *pipes, int number) {
    if (pipes->ringer[1] >= 0) {
        ringer_ring(pipes->ringer[1], number);
        return true;
    }
    pid_t foreground = pipes->is_terminal ? tcgetpgrp(pipes->input_pipe.fd) : -1;
    return foreground > 1 && killpg(foreground, number) == 0;
}

void pipes_child_was_born(struct pipes *pipes) {
    close_fd(&pipes->childs_input);
    close_fd(&pipes->ringer[0]);
}

void pipes_command_exited(struct pipes *pipes) {
    close_fd(&pipes->ringer[1]);
    close_fd(&pipes->slave_fd);
    for (struct output *output = pipes->outputs; output < pipes->outputs + 2; output++) {
        close_fd(&output->childs_end);
        output->pipe.ready = output->pipe.fd >= 0;
    }
}

void pipes_last_call(struct pipes *pipes) {
    for (struct output *output = pipes->outputs; output < pipes->outputs + 2; output++) {
        if (output->is_last_call || output->pipe.fd < 0) continue;
        int capacity = fcntl(output->pipe.fd, F_GETPIPE_SZ);
        output->last_bytes = capacity > 0 ? (size_t)capacity : TERMINAL_BUFFER_BYTES;
        output->is_last_call = output->pipe.ready = true;
    }
}

void pipes_discard(struct pipes *pipes) {
    pipes_child_was_born(pipes);
    pipes_command_exited(pipes);
    ring_free(&pipes->input.ring);
    pipes->input.ended = true;
    for (int i = 0; i < 2; i++) {
        ring_free(&pipes->outputs[i].sender.ring);
        pipes->outputs[i].sender.closed = true;
    }
}

bool pipes_have_ended(const struct pipes *pipes) {
    return pipes->outputs[0].sender.closed && pipes->outputs[1].sender.closed;
}

void pipes_close(struct pipes *pipes) {
    pipes_discard(pipes);
    watch_close(&pipes->input_pipe);
    for (int i = 0; i < 2; i++) watch_close(&pipes->outputs[i].pipe);
}
