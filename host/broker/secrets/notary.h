/* The broker's end of a kiln-notary process. That ends when this is closed, or with the broker. */
#pragma once

#include "host/broker/broker.h"
#include "host/loop/handles.h"

struct notary;

/* Neither is called after a close, and either may close. */
struct notary_events {
    void (*on_ready)(void *data, const char *certificate);
    void (*on_gone)(void *data, const struct error *why);
};

/* Borrows the terms until it is closed. */
struct notary *notary_start(kiln_broker *broker, struct bytes terms, const struct notary_events *events,
                            void *data, struct error *err);
/* Borrows the server's descriptor, and returns the one for the guest's bytes. */
int notary_take(struct notary *notary, const char *name, uint16_t port, int server_fd, struct error *err);
/* Does nothing if it is NULL, and leaves that behind. */
void notary_close(struct notary **notary);
