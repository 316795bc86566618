/* The host's PCI devices that a VM has to itself, for as long as its keeper lives. */
#pragma once

#include "host/keeper/control.h"
#include "host/keeper/jail.h"

/* Adds them to the VMM's jail. Fails with EBUSY if another VM has one, or another of its IOMMU group. */
int devices_take(const struct plan *plan, struct jail *jail, struct error *err);
