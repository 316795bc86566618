/* Porters: the VMs that the server starts for itself, to reach the files of a volume that no sandbox of its
 * own has. A porter has one volume and no network, is admitted like a sandbox, and dies with the server.
 *
 * It ends once nobody uses it and it has been idle for a while, or sooner if a sandbox waits for its volume
 * or its room, or the volume has been removed. */
#pragma once

#include "host/service/service.h"

#define PORTER_MOUNT "/volume"

struct porter;

struct porters {
    struct service *service;
    struct list all;
};

void porters_open(struct porters *porters, struct service *service);
void porters_close(struct porters *porters);

/* `volume` is as value_of_volume has it. Returns 1 with a porter that is held, or 0 if one has to end first.
 */
int porter_hire(struct porters *porters, const char *owner, const json_t *volume, bool writes,
                struct porter **hired, struct error *err);
/* Returns 1 with its sandbox, or 0 while that is starting. */
int porter_check(const struct porter *porter, kiln_sandbox **sandbox, struct error *err);
/* NULL is allowed. */
void porter_release(struct porter *porter);
