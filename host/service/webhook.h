/* Tells the operator of events: in the structured log, and by signed POSTs, one at a time and in order. */
#pragma once

#include "host/service/service.h"

/* Blocks. Does nothing if the terms name no webhook. Close it even if this fails. */
int webhook_open(struct service *service, struct error *err);
/* Holds the service for a moment more, for what is still to be sent. */
void webhook_close(struct service *service);

/* `type` is such as "sandbox.created". Takes `data`, an object. Never waits, and never calls back. */
void webhook_send(struct service *service, const char *type, json_t *data);
size_t webhook_backlog(const struct service *service);
