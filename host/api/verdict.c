#include "host/api/verdict.h"

#include "host/service/service.h"

struct verdict verdict_on(int code, bool is_inside) {
    static const struct verdict invalid = {400, "invalid_argument"},
                                unknown_caller = {401, "unauthenticated"}, away = {502, "unavailable"},
                                missing = {404, "not_found"}, conflict = {409, "failed_precondition"};
    switch (code) {
    case EINVAL:
    case E2BIG:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP:
    case ENAMETOOLONG:
    case EBADMSG: return invalid;
    case EUNAUTHORIZED: return unknown_caller;
    case EUNKNOWN_USER: return is_inside ? unknown_caller : invalid;
    case EACCES:
    case EPERM:
    case EROFS: return (struct verdict){403, "permission_denied"};
    case ENOENT:
    case ESRCH: return missing;
    case ESANDBOX_GONE: return is_inside ? away : missing;
    case ESANDBOX_PAUSED: return is_inside ? away : conflict;
    case EPORT_FAILED: return away;
    case EWRONG_METHOD: return (struct verdict){405, "unimplemented"};
    case EEXIST: return (struct verdict){409, "already_exists"};
    case EBUSY:
    case ESTALE:
    case ETXTBSY: return conflict;
    case EMSGSIZE: return (struct verdict){413, "invalid_argument"};
    case EREUSED_KEY: return (struct verdict){422, "invalid_argument"};
    case EAGAIN:
    case EOVER_BUDGET:
    case ENOBUFS: return (struct verdict){429, "resource_exhausted"};
    case ENOTSUP: return (struct verdict){501, "unimplemented"};
    case ENOT_SERVING: return (struct verdict){503, "unavailable"};
    case ETIMEDOUT: return (struct verdict){504, "deadline_exceeded"};
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return (struct verdict){507, "failed_precondition"};
    default: return (struct verdict){500, "internal"};
    }
}
