/* Small generic macros. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Zero and NULL mean "not given" throughout kiln. */
#define OR_DEFAULT(value, fallback) ((value) ?: (fallback))
