// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* QPs and their requests. A region with remote rights is registered fast, by the next QP that can.
 */
#include "module.h"

/* A Read may bring the registration of its sink along, and a drain posts a request too. */
enum { SPARE_REQUESTS = 16 };

struct posted {
    struct ib_cqe entry;
    struct list_head link;
    /* It is 0 for a registration, of which the program does not know. */
    u64 id;
    /* The first is 0 for a receive of an SRQ. */
    u32 qp_number, handle;
};

static void complete_request(struct ib_cq *cq, struct ib_wc *done) {
    const struct posted *request = container_of(done->wr_cqe, struct posted, entry);
    struct completion_news news = {request->id,
                                   done->status,
                                   done->opcode,
                                   done->byte_len,
                                   request->qp_number ?: done->qp->qp_num,
                                   done->wc_flags,
                                   (__force u32)done->ex.imm_data};
    struct object *object = cq->cq_context;

    if (!request->id) {
        if (done->status != IB_WC_SUCCESS && done->status != IB_WC_WR_FLUSH_ERR)
            tell_async(object->program, request->handle, IB_EVENT_QP_FATAL);
        return;
    }
    tell(object->pipes[0], &news, sizeof news);
    if (xchg(&object->is_armed, false))
        tell(object->pipes[1], "", 1);
}

static struct ib_cqe *add_request(struct object *object, u64 id) {
    struct posted *request = kmalloc(sizeof *request, GFP_KERNEL);

    if (!request)
        return NULL;
    *request = (struct posted){
        {complete_request}, {}, id, object->srq ? 0 : object->id->qp->qp_num, object->handle};
    list_add(&request->link, &object->program->requests);
    return &request->entry;
}

void free_requests(struct program *program) {
    while (!list_empty(&program->requests)) {
        struct posted *request = list_first_entry(&program->requests, struct posted, link);

        list_del(&request->link);
        kfree(request);
    }
}

static bool is_in_arena(u32 offset, u32 size) { return (u64)offset + size <= ARENA_SIZE; }

int make_region(struct object *object, struct call *call) {
    struct object *domain = find_object(object->program, call->object, CALL_PD);
    u32 offset = call->region.offset, size = call->region.size;
    struct scatterlist list;
    struct ib_mr *region;

    if (!domain || !size || !is_in_arena(offset, size) ||
        offset_in_page(offset ^ call->region.address))
        return -EINVAL;
    region = ib_alloc_mr(domain->pd, IB_MR_TYPE_MEM_REG, size / PAGE_SIZE + 2);
    if (IS_ERR(region))
        return PTR_ERR(region);
    object->region = region;
    object->offset = offset;
    object->rights = call->region.rights;
    sg_init_one(&list, (char *)page_address(object->program->arena) + offset, size);
    sg_dma_address(&list) = object->program->arena_on_bus + offset;
    sg_dma_len(&list) = size;
    if (ib_map_mr_sg(region, &list, 1, NULL, PAGE_SIZE) != 1)
        return -EINVAL;
    /* The peer learns the program's address. */
    region->iova = call->region.address;
    call->number = region->rkey;
    return 0;
}

int make_srq(struct object *object, struct call *call) {
    struct object *domain = find_object(object->program, call->object, CALL_PD);
    struct ib_srq_init_attr attributes = {.attr = {.max_wr = call->number, .max_sge = 1}};
    struct ib_srq *srq = domain ? ib_create_srq(domain->pd, &attributes) : ERR_PTR(-EINVAL);

    object->srq = IS_ERR(srq) ? NULL : srq;
    return PTR_ERR_OR_ZERO(srq);
}

static void take_qp_event(struct ib_event *event, void *context) {
    struct object *object = context;

    tell_async(object->program, object->handle, event->event);
}

int make_qp(struct object *object, struct call *call) {
    struct object *domain = find_object(object->program, call->qp.pd, CALL_PD);
    struct object *sends = find_object(object->program, call->qp.send_cq, CALL_CQ);
    struct object *receives = find_object(object->program, call->qp.receive_cq, CALL_CQ);
    struct object *shared = find_object(object->program, call->qp.srq, CALL_SRQ);
    struct ib_qp_init_attr attributes = {
        .event_handler = take_qp_event,
        .qp_context = object,
        .cap = {2 * call->qp.sends + SPARE_REQUESTS, call->qp.receives + SPARE_REQUESTS,
                call->qp.pieces, call->qp.pieces, call->qp.inline_size},
        .sq_sig_type = IB_SIGNAL_REQ_WR,
        .qp_type = IB_QPT_RC,
    };
    int error;

    if (!domain || !sends || !receives)
        return -EINVAL;
    /* Before Linux 6.11 a drain waits only for the CQ of the SQ, and a completion names its QP. */
    if (shared && sends != receives)
        return -EOPNOTSUPP;
    attributes.srq = shared ? shared->srq : NULL;
    attributes.send_cq = sends->cq;
    attributes.recv_cq = receives->cq;
    error = rdma_create_qp(object->id, domain->pd, &attributes);
    call->number = error ? 0 : object->id->qp->qp_num;
    return error;
}

static int register_regions(struct object *connection) {
    struct ib_qp *qp = connection->id->qp;
    struct object *object = NULL;
    unsigned long handle;

    xa_for_each(&connection->program->objects, handle, object) {
        struct ib_reg_wr work = {.wr.opcode = IB_WR_REG_MR};
        int error;

        if (!object || !object->region || object->is_registered || object->region->pd != qp->pd)
            continue;
        work.wr.wr_cqe = add_request(connection, 0);
        work.mr = object->region;
        work.key = object->region->rkey;
        work.access = object->rights;
        error = work.wr.wr_cqe ? ib_post_send(qp, &work.wr, NULL) : -ENOMEM;
        if (error)
            return error;
        object->is_registered = true;
    }
    return 0;
}

static void note_invalidation(struct program *program, u32 key) {
    struct object *object = NULL;
    unsigned long handle;

    xa_for_each(&program->objects, handle, object) {
        if (object && object->region && object->region->rkey == key)
            object->is_registered = false;
    }
}

static int describe_pieces(struct object *object, const struct call *call, struct ib_sge *pieces) {
    const struct object *sink = find_object(object->program, call->request.sink, CALL_REGION);
    const struct ib_pd *pd = object->srq ? object->srq->pd : object->id->qp->pd;
    u32 index;

    if (call->request.count > CALL_PIECES)
        return -EINVAL;
    for (index = 0; index < call->request.count; index++) {
        u32 offset = call->request.pieces[index].offset, size = call->request.pieces[index].size;

        if (!is_in_arena(offset, size))
            return -EINVAL;
        if (call->request.flags & IB_SEND_INLINE)
            pieces[index] =
                (struct ib_sge){(uintptr_t)page_address(object->program->arena) + offset, size};
        else if (sink)
            pieces[index] = (struct ib_sge){sink->region->iova + offset - sink->offset, size,
                                            sink->region->lkey};
        else
            pieces[index] =
                (struct ib_sge){object->program->arena_on_bus + offset, size, pd->local_dma_lkey};
    }
    return 0;
}

int post_request(struct object *object, const struct call *call) {
    struct ib_cqe *entry = add_request(object, call->request.id);
    struct ib_sge pieces[CALL_PIECES];
    struct ib_recv_wr receive = {
        .wr_cqe = entry, .sg_list = pieces, .num_sge = call->request.count};
    struct ib_rdma_wr send = {
        .wr = {.wr_cqe = entry,
               .sg_list = pieces,
               .num_sge = call->request.count,
               .opcode = call->request.opcode,
               .send_flags = call->request.flags & (IB_SEND_FENCE | IB_SEND_SIGNALED |
                                                    IB_SEND_SOLICITED | IB_SEND_INLINE),
               .ex.invalidate_rkey = call->request.word},
        .remote_addr = call->request.remote_address,
        .rkey = call->request.remote_key,
    };
    enum ib_wr_opcode opcode = send.wr.opcode;
    int error = entry ? describe_pieces(object, call, pieces) : -ENOMEM;

    if (object->srq)
        return error ?: ib_post_srq_recv(object->srq, &receive, NULL);
    if (error || call->kind == CALL_RECEIVE)
        return error ?: ib_post_recv(object->id->qp, &receive, NULL);
    if (opcode > IB_WR_RDMA_READ && opcode != IB_WR_LOCAL_INV && opcode != IB_WR_SEND_WITH_INV)
        return -EOPNOTSUPP;
    error = register_regions(object) ?: ib_post_send(object->id->qp, &send.wr, NULL);
    if (!error && opcode == IB_WR_LOCAL_INV)
        note_invalidation(object->program, call->request.word);
    return error;
}

int call_on_qp(struct object *object, struct call *call) {
    struct ib_qp_attr attributes = {.qp_state = call->number};
    struct ib_qp *qp = object->id->qp;
    struct ib_qp_init_attr first;

    switch (call->kind) {
    case CALL_MODIFY:
        return call->number > IB_QPS_ERR ? -EINVAL : ib_modify_qp(qp, &attributes, IB_QP_STATE);
    case CALL_QUERY:
        return ib_query_qp(qp, &attributes, IB_QP_STATE, &first) ?: attributes.qp_state;
    case CALL_REGISTER:
        return register_regions(object);
    case CALL_SEND:
    case CALL_RECEIVE:
        return post_request(object, call);
    case CALL_DRAIN:
        if (!xchg(&object->may_drain, false))
            return -ENOTCONN;
        ib_drain_qp(qp);
        return 0;
    case CALL_DESTROY_QP:
        rdma_destroy_qp(object->id);
        return 0;
    default:
        return -EINVAL;
    }
}
