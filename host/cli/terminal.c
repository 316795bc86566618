/* Switches the user's terminal to raw mode, and back on every way out. */
#include "host/cli/terminal.h"

#include "protocol/base/macros.h"
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios original;
static volatile sig_atomic_t is_raw;

void terminal_get_size(uint32_t *rows, uint32_t *columns) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct winsize size;
        if (ioctl(fd, TIOCGWINSZ, &size) < 0 || !size.ws_row || !size.ws_col) continue;
        *rows = size.ws_row;
        *columns = size.ws_col;
        return;
    }
}

static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

bool terminal_is_raw(void) {
    return is_raw;
}

/* In the background the modes are the shell's business, and setting them would stop kiln with SIGTTOU.
 * Here and below TCSANOW, since waiting for output to drain could block the loop. */
void terminal_restore(void) {
    if (is_raw && !is_in_background()) tcsetattr(STDIN_FILENO, TCSANOW, &original);
    is_raw = false;
}

static void on_fatal_signal(int signal) {
    terminal_restore();
    raise(signal);
}

static void restore_before_dying(void) {
    static const int fatal[] = {SIGABRT, SIGALRM, SIGBUS,  SIGFPE,  SIGILL,  SIGIO,     SIGPROF, SIGPWR,
                                SIGSEGV, SIGSYS,  SIGTRAP, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU, SIGXFSZ};
    const struct sigaction once = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < COUNT_OF(fatal); i++) {
        struct sigaction now;
        if (sigaction(fatal[i], NULL, &now) == 0 && now.sa_handler == SIG_DFL)
            sigaction(fatal[i], &once, NULL);
    }
}

void terminal_make_raw(void) {
    if (is_in_background()) return;
    if (!is_raw) {
        if (tcgetattr(STDIN_FILENO, &original) < 0) return;
        restore_before_dying();
        is_raw = true;
    }
    struct termios raw = original;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

bool terminal_can_redraw(int fd) {
    return isatty(fd) && strcmp(OR_DEFAULT(getenv("TERM"), ""), "dumb") != 0;
}
