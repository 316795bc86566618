/* Moves bytes between a job's pipes, or its terminal, and its lanes. */
#pragma once

#include "guest/loop.h"
#include "protocol/lane.h"

struct output {
    struct watch pipe;
    int childs_end; /* held until the command exits, so that its end wakes the supervisor once and not three
                       times */
    struct sender sender;
    bool is_last_call; /* the lane ends with what the pipe holds now */
    size_t last_bytes; /* the most that can be */
};

struct pipes {
    struct task *task;
    struct watch input_pipe;
    int childs_input; /* until the child is born */
    struct receiver input;
    struct output outputs[2];
    bool is_terminal;
    int slave_fd;  /* held until the command exits: the master would see a hang-up whenever nobody has it open
                    */
    int ringer[2]; /* the ends of its pipe, where there is one */
    uint64_t next_eof_ms;
};

/* Fills `child_fds`, which stay the pipes' own. Close the pipes even if this fails. */
int pipes_open(struct pipes *pipes, const struct start *start, struct task *task,
               int child_fds[static LANE_COUNT], struct error *err);
void pipes_close(struct pipes *pipes);

/* Moves what can move now, and schedules the task if there is more. Without a reader, old output gives way.
 */
void pipes_pump(struct pipes *pipes, bool has_reader);

void pipes_resize(const struct pipes *pipes, struct window_size size);
/* Signals the terminal's foreground process group. Returns whether there is one. */
bool pipes_signal_foreground(const struct pipes *pipes, int number);

void pipes_child_was_born(struct pipes *pipes);
/* Call when the command has exited. */
void pipes_command_exited(struct pipes *pipes);
/* Ends the lanes after the bytes that are in the pipes now. What children write later is discarded. */
void pipes_last_call(struct pipes *pipes);
/* Ends the lanes at once, and frees their bytes. */
void pipes_discard(struct pipes *pipes);
bool pipes_have_ended(const struct pipes *pipes);
