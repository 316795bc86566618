/* The floor of a restore: QEMU with kiln's arguments, kernel, image and warm-up, but with no jail, keeper,
 * checksum, compression, new identity or job. */
#pragma once

/* Boots one, starts the floor's server in it, and keeps its state in memory. */
void bare_vm_save(void);
/* From nothing to the end of one spawn in a restored copy, in ms. */
double bare_vm_time_restore(void);

/* Returns the socket to attach to. */
const char *bare_vm_boot_with_user_network(void);
void bare_vm_stop(void);
