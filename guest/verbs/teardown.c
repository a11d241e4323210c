/* The steps that drain and destroy. */
#include "verbs.h"

static void destroy_cq(struct ibv_cq *cq) {
    struct ibv_comp_channel *channel = cq->channel;
    struct object *owner = cq->cq_context;
    int error = ibv_destroy_cq(cq);
    owner->has_outlived_destroy = error;
    require(error, "ibv_destroy_cq");
    require(ibv_destroy_comp_channel(channel), "ibv_destroy_comp_channel");
}

static void destroy_qp(struct object *connection) {
    /* rdma_destroy_qp() would keep a failure to itself. */
    struct ibv_qp *qp = qp_of(connection),
                  **place = connection->id ? &connection->id->qp : &connection->qp;
    /* Other threads are not to find it meanwhile. */
    *place = NULL;
    abandon_requests(connection);
    int error = UNLOCKED(ibv_destroy_qp(qp));
    *place = error ? qp : NULL;
    require(error, "ibv_destroy_qp");
}

void do_drain_qp(const struct step *step) {
    struct object *connection = subject(step);
    connection->history.knows_of_error = true;
    require(drain_qp(qp_of(connection)), "ib_drain_qp");
    note_end(connection);
}

void do_destroy_qp(const struct step *step) { destroy_qp(subject(step)); }

void do_destroy(const struct step *step) {
    struct object *object = subject(step);
    /* A QP cannot be destroyed while it is in a group. */
    if (object->group)
        leave_group(object);
    if (object->qp || (object->id && object->id->qp))
        destroy_qp(object);
    if (object->path)
        require(ibv_destroy_ah(object->path), "ibv_destroy_ah");
    if (object->id)
        destroy_id(object);
    if (object->cq && object->cq->cq_context == object)
        destroy_cq(object->cq);
    if (object->kind == SRQ)
        require(ibv_destroy_srq(object->srq), "ibv_destroy_srq");
    if (object->kind == PD)
        require(ibv_dealloc_pd(object->pd), "ibv_dealloc_pd");
    if (object->kind == WINDOW)
        require(ibv_dealloc_mw(object->window), "ibv_dealloc_mw");
    if (object->kind == REGION)
        require(ibv_dereg_mr(object->region), "ibv_dereg_mr");
    check_region(object);
    abandon_requests(object);
    *object = (struct object){.next = object->next, .name = object->name, .kind = object->kind};
    release_buffers(object);
}
