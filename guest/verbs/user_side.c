/* The side of `verbs` itself, where rdma-core does the work. */
#include "verbs.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char SIDE[] = "";

void *allocate_memory(size_t size) {
    size_t whole = (size / PAGE + 1) * PAGE;
    return memset(require_made(aligned_alloc(PAGE, whole), "aligned_alloc"), 0, whole);
}

void check_side(const struct step *step) {
    if (!strcmp(step->verb->name, "drain-qp"))
        fail("`drain-qp` is a step of `kernel-verbs`");
    if (given(step, "global-key"))
        fail("`global-key` is an option of `kernel-verbs`");
}

int drain_qp(struct ibv_qp *qp) { return EOPNOTSUPP; }

struct ibv_pd *make_pd_with_global_key(void) {
    return NULL;
}
