#include "guest/network/capture.h"

#include "guest/cover.h"
#include "guest/link.h"
#include "guest/network/names.h"
#include "guest/network/own.h"
#include "guest/network/resolver.h"
#include "guest/platform.h"
#include <netinet/in.h>
#include <string.h>

static bool was_tried;
static struct error fault;

const char *capture_begin(void) {
    if (!was_tried) platform->catcher->open(&fault);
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
    platform->catcher->ask_again();
}

uint64_t capture_ask(struct bytes address, uint16_t port) {
    struct destination destination = {.address = address, .port = port};
    uint32_t ip4;
    memcpy(&ip4, address.data, sizeof ip4);
    if (address.len == sizeof ip4 && names_cover(ntohl(ip4)))
        destination = (struct destination){.name = names_at(ntohl(ip4)), .port = port};
    bool is_known = destination.name || destination.address.len;
    return is_known ? link_ask(&(struct message){MSG_CONNECT, .destination = destination}) : 0;
}
