/* The kiln program's entry point. */
#include "host/cli/command.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include <fcntl.h>
#include <unistd.h>

/* Otherwise the next file opened would take the closed one's number, and receive a command's output. */
static int fill_closed_stdio(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) return -1;
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 1 || fill_closed_stdio() < 0) return STATUS_FAILED;
    int status = command_dispatch(argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout)) return status;

    struct error err;
    error_format_errno(&err, "write to stdout");
    return say_failure(&err);
}
