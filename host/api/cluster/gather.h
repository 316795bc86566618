/* Answers a call for a list with what all nodes list. Those that did not answer are named in a header. */
#pragma once

#include "host/api/call.h"

/* As its route's locus says. */
void gather(struct call *call);
