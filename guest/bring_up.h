/* Starts an image's services, and waits until they are ready. This runs in a job's child, as root. */
#pragma once

#include "guest/user.h"
#include "protocol/message.h"

int bring_up(const struct start *start, const struct user *user, struct error *err);
