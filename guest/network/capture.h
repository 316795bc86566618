/* Catches the guest's outbound TCP and DNS, for the host to decide on. */
#pragma once

/* Sets that up the first time. Returns NULL, or why it cannot be done here. */
const char *capture_begin(void);
