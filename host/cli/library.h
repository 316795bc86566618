/* libkiln on the program's one loop, with its errors in the program's form. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

int library_open(kiln_broker **broker, struct error *err);
int library_open_with(const struct kiln_broker_options *options, kiln_broker **broker, struct error *err);
/* Ends every sandbox and waits for that. Does nothing if *broker is NULL. */
void library_close(kiln_broker **broker);

/* Copies `cause` to `err`, and returns -1. */
int library_error(struct error *err, const kiln_error *cause);
