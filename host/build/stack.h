/* An image's root as a stack of layers. protocol/boot.h has the format. */
#pragma once

#include "host/build/build.h"
#include "protocol/boot.h"

/* The name of the image, in the work folder, in which a stack is laid out. */
#define BENCH "bench"

/* Its layers are parts of files that stay open until the program ends. */
struct stack {
    size_t count;
    struct extent {
        int fd;
        uint64_t offset, size_bytes;
    } layers[STACK_MAX_LAYERS];
};

/* Adds what a root.img or a layer's file holds. Takes the descriptor. */
int stack_add_file(struct stack *stack, int fd, struct error *err);
uint64_t stack_bytes(const struct stack *stack);
/* Makes that image of the stack and these settings. Layers that are there already are not written again. */
int stack_lay_out(struct build *build, const struct stack *stack, const json_t *settings, struct error *err);
