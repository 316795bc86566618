/* Charges a build to its key. Its VMs are its builder's, so it is all below that process that counts. */
#pragma once

#include "host/service/service.h"

struct build_meter;

/* Returns NULL when out of memory, which the other calls allow. */
struct build_meter *build_meter_open(struct service *service, const char *key, const char *owner,
                                     pid_t builder, uint64_t memory_bytes);
/* Charges its memory now, and its CPU time once a thread has looked. */
void build_meter_read(struct build_meter *meter);
void build_meter_add_egress(struct build_meter *meter, uint64_t sent_bytes);
void build_meter_close(struct build_meter *meter);
