/* The guest's end of the link: accepts connections, and lets the newest that knows the secret drive. */
#pragma once

#include "guest/platform.h"

int link_open(struct error *err);
/* Opens a stream with this message, and returns its number, or 0 if no host will answer. Without a link
 * nothing is sent, so whoever still waits for an answer must ask again on the next. */
uint64_t link_ask(struct message *message);
