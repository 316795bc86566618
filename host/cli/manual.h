/* kiln's man page, made from the tables of its commands. */
#pragma once

#include <stdio.h>

void manual_print(FILE *out);
