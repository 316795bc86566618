/* Hands what the routes bring back to the supervisor's sockets, whatever its address and port, and even if a
 * job listens on that port. Unlike netfilter this needs no module, and costs nothing once a connection is
 * made. */
#pragma once

#include "protocol/base/error.h"

int steering_open(struct error *err);
/* `fd` is a listening TCP socket or a bound UDP one. */
int steering_add(int family, int protocol, int fd, struct error *err);
