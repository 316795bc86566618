/* Servers on loopback, each on threads of its own until the program ends. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Calls `talk` with each connection, and then closes that. Returns the port on 127.0.0.1. */
uint16_t loopback_serve(void (*talk)(int fd));

/* The address of a resolver for which each name in .test is 127.0.0.1, and no other exists. */
const char *loopback_resolver(void);
extern atomic_uint loopback_question_count;
