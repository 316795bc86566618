/* Runs what commands will run, before anyone is waiting: the image's warm lines and cells, and then `true`.
 * In a VM that is to become a template that fills the page cache, and leaves interpreters running. In a
 * pool's it brings the memory in, and has an emulator translate the code. */
#pragma once

#include <kiln.h>
#include <stdbool.h>

/* Unless this fails, `on_done` follows. How the commands exit does not matter, only that they do. */
int warm_up(kiln_sandbox *sandbox, void (*on_done)(kiln_sandbox *sandbox, bool is_warm));
