/* Takes each outbound connection from its first packet, by way of the host's verdict, to its tunnel. */
#pragma once

#include "protocol/message.h"

int outbound_open(int family, struct error *err);
void outbound_on_refusal(uint64_t stream);
/* Takes the socket that the host has dialled for a stream. */
void outbound_on_tunnel(uint64_t stream, int host_fd);
/* For a new link, as the old one may have lost the requests or their answers. */
void outbound_ask_again(void);
