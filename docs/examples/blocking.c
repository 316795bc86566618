/* Runs a line in a microVM and prints what it wrote, with no event loop in sight.
 *
 *   cc blocking.c $(pkg-config --cflags --libs kiln) -o blocking
 */
#include <kiln.h>
#include <stdio.h>

int main(void) {
    kiln_sync *vm = NULL;
    kiln_error err;
    const struct kiln_capture *run = NULL;
    if (kiln_sync_open(NULL, NULL, &vm, &err) < 0 ||
        kiln_sync_shell(vm, "python3 -c 'print(6 * 7)'", 60000, &run, &err) < 0)
        fprintf(stderr, "%s\n%s\n", err.message, err.remedy);
    int status = run ? run->result->exit_code : 125;
    if (run) fputs(run->out, stdout);
    kiln_sync_close(vm);
    return status;
}
