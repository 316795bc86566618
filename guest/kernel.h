/* The guest's kernel: its modules, its command line, and what it must have been built with. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

/* Fails, naming the option that the kernel was built without. */
#define kernel_lacks(option, err) error_set(err, ENOSYS, "the kernel lacks %s", option)

/* Checks its version, and the system calls that can be configured away. */
int kernel_check(struct error *err);

/* Loads the modules that kiln's initramfs brought. */
int kernel_load_bundled_modules(struct error *err);
/* Has the image's own modprobe, if there is one, load a module that may well be built in or absent. */
void kernel_probe_module(const char *name);

bool kernel_was_given(const char *word);
bool kernel_was_started_by_kiln(void);
