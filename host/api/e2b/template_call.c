#include "host/api/e2b/template_call.h"

#include "host/service/builds/catalogue.h"
#include "protocol/base/cleanup.h"

json_t *call_template(struct call *call) {
    struct error err;
    json_t *template = template_need(call->service->yard, call->caller.owner, call->segments[0], &err);
    if (!template) call_fail(call, &err);
    return template;
}

json_t *call_build(struct call *call, const json_t *template) {
    json_t *record = json_object_get(json_object_get(template, "builds"), call->segments[1]);
    if (template && !record)
        call_refuse(call, ENOENT, "the template %s has no build \"%.100s\"", text_or_null(template, "name"),
                    call->segments[1]);
    return record;
}

struct promise {
    struct call *call;
    int status;
    json_t *body;
};

void *call_promise(struct call *call, int status, json_t *body) {
    struct promise *promise = call_attach(call, NULL, sizeof *promise);
    if (promise)
        *promise = (struct promise){call_hold(call), status, body};
    else
        json_decref(body);
    return promise;
}

void call_on_stored(void *promise, const struct error *failure) {
    struct promise made = *(struct promise *)promise;
    json_auto_t *body = made.body;
    if (failure)
        call_fail(made.call, failure);
    else if (made.status == 204)
        call_confirm(made.call);
    else
        call_reply(made.call, made.status, TAKE(body));
    call_release(made.call);
}
