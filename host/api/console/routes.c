/* The web console's own files. They hold no data and need no key; the page asks for one, and sends it to the
 * other routes. As routes for all, they are not served under a sandbox's name. */
#include "host/api/call.h"
#include "host/api/router.h"
#include <string.h>

/* Each file's name and then its text, both ended by a zero. An empty name ends the list. */
__asm__(".pushsection .rodata\n"
        "console_files: .incbin \"console-files\"\n"
        ".byte 0\n"
        ".popsection");
extern const char console_files[] __attribute__((visibility("hidden")));

/* Two policies, which must both be met. 'self' alone would admit a guest's file, by a signed URL of /files,
 * so the second keeps scripts and styles to this folder. xterm.js 5 writes style elements. */
#define POLICY                                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; " \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "         \
    "require-trusted-types-for 'script'; trusted-types 'none', "                                \
    "script-src *:*/console/; style-src *:*/console/ 'unsafe-inline'"

static const char *after(const char *text) {
    return text + strlen(text) + 1;
}

static const char *text_of_file(const char *wanted) {
    for (const char *name = console_files; *name; name = after(after(name)))
        if (strcmp(name, wanted) == 0) return after(name);
    return NULL;
}

static const char *type_of_file(const char *name) {
    static const struct {
        const char *suffix, *type;
    } types[] = {
        {".html", "text/html; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(strchrnul(name, '.'), types[i].suffix) == 0) return types[i].type;
    return "application/octet-stream";
}

static void serve_file(struct call *call) {
    const char *name = call->segments[0] && *call->segments[0] ? call->segments[0] : "index.html";
    const char *text = text_of_file(name);
    if (!text) return call_refuse(call, ENOENT, "the console has no such file; its page is /console");
    /* A guest's page can be of the same site, so the last three deny it a handle or a process in common. */
    call_reply_bytes(
        call, 200,
        HTTP_HEADERS({"Content-Type", type_of_file(name)}, {"Content-Security-Policy", POLICY},
                     {"X-Content-Type-Options", "nosniff"}, {"Referrer-Policy", "no-referrer"},
                     {"Cache-Control", "no-store"}, {"Cross-Origin-Opener-Policy", "same-origin"},
                     {"Cross-Origin-Resource-Policy", "same-origin"}, {"Origin-Agent-Cluster", "?1"}),
        bytes_of_text(text));
}

static void lead_to_console(struct call *call) {
    call_reply_bytes(call, 302, HTTP_HEADERS({"Location", "/console"}), (struct bytes){0});
}

const struct route console_routes[] = {
    {"GET", "/", lead_to_console, .access = FOR_ALL},
    {"GET", "/console", serve_file, .access = FOR_ALL},
    {"GET", "/console/**", serve_file, .access = FOR_ALL},
    {0},
};
