/* Waits for children that may outlast the broker and its loop, so that none becomes a zombie. */
#pragma once

/* Borrows the pidfd. If no thread can be had, the child is a zombie until this process ends. */
void reap_later(int process_fd);
