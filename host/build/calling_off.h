/* A task is called off by a signal, or by its caller's death. It then has a few seconds to tidy up. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <uv.h>

void calling_off_watch(uv_loop_t *loop, pid_t caller);
/* Fails once that has happened. */
int carry_on(struct error *err);
/* Runs the loop until the flag is set, or until then. */
int await_flag(uv_loop_t *loop, const bool *is_done, struct error *err);
