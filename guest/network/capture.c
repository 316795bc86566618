#include "guest/network/capture.h"

#include "guest/cover.h"
#include "guest/kernel.h"
#include "guest/network/outbound.h"
#include "guest/network/own.h"
#include "guest/network/resolver.h"
#include "guest/network/routes.h"
#include "guest/network/steering.h"
#include "protocol/boot.h"
#include <sys/socket.h>

static bool was_tried;
static struct error fault;

static int set_up(struct error *err) {
    struct error ignored; /* a kernel may well lack IPv6 */
    if (kernel_was_given(ON_A_BRIDGE)) return error_set(err, ENOTSUP, "it is on a bridge");
    if (steering_open(err) < 0 || outbound_open(AF_INET, err) < 0 || routes_add(AF_INET, err) < 0 ||
        resolver_open(err) < 0)
        return -1;
    if (outbound_open(AF_INET6, &ignored) == 0) routes_add(AF_INET6, &ignored);
    return 0;
}

const char *capture_begin(void) {
    if (!was_tried) set_up(&fault);
    was_tried = true;
    return fault.code ? fault.message : NULL;
}

void capture_follow_host(bool host_answers) {
    static struct cover resolv_conf = COVER("/etc/resolv.conf", "resolv.conf");
    if (!was_tried || fault.code) return;
    if (!host_answers)
        cover_lift(&resolv_conf);
    else if (resolv_conf.fd < 0)
        cover_set(&resolv_conf, "nameserver " OWN_IP4_TEXT);
    resolver_ask_again();
    outbound_ask_again();
}
