/* Draining: the server starts no more sandboxes, and brings those that run to rest. */
#pragma once

#include "host/service/service.h"

/* Sets `is_draining`, so that creates, resumes, forks and builds get ENOT_SERVING, and waits until no sandbox
 * runs. If it `pauses`, it does that to each at once, and gives up after `patience_ms`. If not, it lets
 * sandboxes and builds end by themselves for that long, and then takes up to DRAIN_LAST_PAUSES_MS to pause
 * the rest. A patience of 0 has no limit. One that cannot be paused is halted; see `is_halted` in tenant.h.
 *
 * on_done may be NULL. It runs once, and from inside this call only when out of memory. An undrain or a close
 * of the service makes it run early. Several drains may be under way at once. */
void service_drain(struct service *service, bool pauses, uint64_t patience_ms, void (*on_done)(void *data),
                   void *data);
/* Takes new work again. What has been paused stays so. */
void service_undrain(struct service *service);

/* The sandboxes that have a VM which is not halted, or are about to. */
size_t drain_count_running(struct service *service);

#define DRAIN_LAST_PAUSES_MS 60000

/* Fails while it stops or drains, and for work that `is_new` rather than resumed, with its `refusal`. */
int service_check_open(const struct service *service, bool is_new, struct error *err);
