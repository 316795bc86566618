/* The checks of what back ends need. These block. */
#pragma once

#include "host/broker/paths.h"

/* A check leaves its detail in the error's message, whether or not anything is wrong. */
typedef enum kiln_health check(const struct paths *paths, struct error *finding);

#define HEALTHY(finding, ...) (error_format(finding, 0, __VA_ARGS__), KILN_HEALTHY)

check check_qemu, check_kvm, check_firecracker, check_gvisor, check_backend;
enum kiln_health check_device(const struct paths *paths, const char *address, struct error *finding);
