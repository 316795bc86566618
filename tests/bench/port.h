/* Blocking Unix sockets, most of them to a port in a guest through its vsock device. */
#pragma once

#include <stddef.h>

/* Dials until the guest listens. */
int port_open(const char *socket_path, int port);
int port_listen(const char *socket_path);
void port_write_with_fd(int fd, const char *text, int passed_fd);
void port_write(int fd, const void *bytes, size_t len);
void port_read(int fd, void *bytes, size_t len);
