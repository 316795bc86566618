/* The keeper's one way to wait. Whatever it waits for, it reads the console, takes the broker's orders, and
 * notices what ends the VM: the broker's word, its death unless the VM is detached, the lifetime, a signal, a
 * process that has gone. */
#pragma once

#include "host/keeper/machine.h"

#define FOR_EVER UINT64_MAX

enum { GOING_ON = -1 }; /* or else an enum ending */

struct vigil {
    struct machine *machine;
    /* Gets each order but the lifetime, with the reader that holds its strings, which it may take over. */
    void (*on_order)(const struct control *order, struct frame_reader *reader);
    bool is_detached, owes_halt;
    struct lifetime lifetime; /* as it was ordered */
    uint64_t end_of_life_ms;
    int ending;
    struct error error; /* of ENDING_FAULT */
};

extern struct vigil vigil;

/* Waits for the plan, whose strings `reader` then holds. */
int vigil_begin(struct plan *plan, struct frame_reader *reader);
/* The first ending counts. `err` may be NULL. Returns -1. */
int vigil_end(enum ending ending, const struct error *err);

/* Returns 1 if `fd` has `events`, and 0 if anything else happened first or the time has come. Fails once the
 * VM has to end. */
int vigil_poll(int fd, short events, uint64_t until_ms, struct error *err);
/* The same, but goes on until `fd` is ready, and fails with ETIMEDOUT at the time. */
int vigil_await(int fd, short events, uint64_t until_ms, struct error *err);
/* Looks, without waiting. */
int vigil_carry_on(struct error *err);

void tell_broker(const struct control *report);

void vigil_set_lifetime(struct lifetime lifetime);
/* 0 for no limit, and 1 once it is over. */
uint64_t vigil_life_left_ms(void);

bool vigil_is_alone(void);
/* Takes the descriptor, and what has been read from it. */
void vigil_take_broker(int fd, struct buffer *first_orders);
