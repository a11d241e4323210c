/* Steps that join and leave multicast groups. */
#include "verbs.h"
#include <stdlib.h>
#include <string.h>

static struct sockaddr *own_address(const struct step *step) {
    if (given(step, "from"))
        return look_up(given(step, "from"));
    const char *address = getenv("ADDRESS") ?: "";
    char *host = require_made(strndup(address, strcspn(address, "/")), "strndup");
    return look_up(&(struct value){.text = host});
}

void do_multicast(const struct step *step) {
    struct object *member = fresh(step);
    if (is_iwarp())
        fail("iWARP has no multicast");
    member->group = look_up(given(step, "GROUP"));
    make_id(step, member);
    require(rdma_bind_addr(member->id, own_address(step)), "rdma_bind_addr");
    make_qp(step, member);
    require(rdma_join_multicast(member->id, member->group, NULL), "rdma_join_multicast");
    if (!given(step, "nowait"))
        expect_event(member, RDMA_CM_EVENT_MULTICAST_JOIN);
}

void leave_group(struct object *member) {
    struct sockaddr *group = member->group;
    member->group = NULL;
    require(rdma_leave_multicast(member->id, group), "rdma_leave_multicast");
}

void do_leave(const struct step *step) {
    if (!subject(step)->group)
        fail("`%s` is in no group", subject(step)->name);
    leave_group(subject(step));
}
