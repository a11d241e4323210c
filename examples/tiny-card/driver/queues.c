// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* CQs and QPs, with their requests and completions. */
#include "tiny.h"

static struct tiny_cq *to_cq(struct ib_cq *cq) { return container_of(cq, struct tiny_cq, cq); }

/* The entry at this place, counted from the oldest. */
static struct ib_wc *entry(struct tiny_cq *cq, u32 place) {
    return &cq->entries[(cq->first + place) % cq->cq.cqe];
}

static int make_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attributes,
#ifdef HAS_CQ_BUNDLE
                   struct uverbs_attr_bundle *bundle
#else
                   struct ib_udata *udata
#endif
) {
    if (attributes->flags || !attributes->cqe || attributes->cqe > U16_MAX)
        return -EINVAL;
    cq->cqe = attributes->cqe;
    to_cq(cq)->entries = kvcalloc(cq->cqe, sizeof(struct ib_wc), GFP_KERNEL);
    return to_cq(cq)->entries ? 0 : -ENOMEM;
}

static int free_cq(struct ib_cq *cq, struct ib_udata *udata) {
    kvfree(to_cq(cq)->entries);
    return 0;
}

static int poll_cq(struct ib_cq *core, int most, struct ib_wc *into) {
    struct tiny *tiny = to_tiny(core->device);
    struct tiny_cq *cq = to_cq(core);
    int count;

    spin_lock_bh(&tiny->lock);
    for (count = 0; count < most && cq->count; count++, cq->count--) {
        into[count] = *entry(cq, 0);
        cq->first = (cq->first + 1) % core->cqe;
    }
    spin_unlock_bh(&tiny->lock);
    return count;
}

static int arm_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags) {
    struct tiny *tiny = to_tiny(cq->device);

    spin_lock_bh(&tiny->lock);
    to_cq(cq)->armed |= flags & IB_CQ_SOLICITED_MASK;
    spin_unlock_bh(&tiny->lock);
    return 0;
}

static void add_entry(struct tiny_cq *cq, const struct ib_wc *done, bool is_urgent) {
    if (cq->count == cq->cq.cqe) {
        struct ib_event event = {
            .device = cq->cq.device, .element.cq = &cq->cq, .event = IB_EVENT_CQ_ERR};

        if (cq->cq.event_handler)
            cq->cq.event_handler(&event, cq->cq.cq_context);
        return;
    }
    *entry(cq, cq->count++) = *done;
    if (cq->armed & IB_CQ_NEXT_COMP || (cq->armed && is_urgent)) {
        cq->armed = 0;
        if (cq->cq.comp_handler)
            cq->cq.comp_handler(&cq->cq, cq->cq.cq_context);
    }
}

/* An entry points at its QP, and must go with it. */
static void remove_entries(struct tiny_cq *cq, const struct ib_qp *qp) {
    u32 kept = 0;

    for (u32 place = 0; place < cq->count; place++)
        if (entry(cq, place)->qp != qp)
            *entry(cq, kept++) = *entry(cq, place);
    cq->count = kept;
}

static enum ib_wc_status status_of(enum result result) {
    switch (result) {
    case R_OK:
        return IB_WC_SUCCESS;
    case R_FLUSHED:
        return IB_WC_WR_FLUSH_ERR;
    case R_TOO_LONG:
        return IB_WC_LOC_LEN_ERR;
    default:
        return IB_WC_LOC_PROT_ERR;
    }
}

void tiny_take_completion(struct tiny *tiny, const struct work *done) {
    static const enum ib_wc_opcode opcodes[] = {IB_WC_RECV, IB_WC_SEND, IB_WC_RDMA_WRITE,
                                                IB_WC_RDMA_READ};
    struct tiny_qp *qp = xa_load(&tiny->qps, le32_to_cpu(done->qp));
    struct ib_wc made = {
        .wr_id = le64_to_cpu(done->id),
        .status = status_of(done->header.result),
        .opcode = opcodes[done->kind % ARRAY_SIZE(opcodes)],
        .byte_len = le32_to_cpu(done->size),
    };
    bool is_receive = done->kind == KIND_RECEIVE;

    if (!qp)
        return;
    made.qp = &qp->qp;
    (*(is_receive ? &qp->receives : &qp->sends))--;
    if (made.status || done->flags & SIGNALLED)
        add_entry(to_cq(is_receive ? qp->qp.recv_cq : qp->qp.send_cq), &made,
                  made.status || done->flags & SOLICITED);
}

void tiny_take_qp_error(struct tiny *tiny, u32 number) {
    struct tiny_qp *qp = xa_load(&tiny->qps, number);

    if (qp && qp->qp.event_handler) {
        struct ib_event event = {
            .device = qp->qp.device, .element.qp = &qp->qp, .event = IB_EVENT_QP_FATAL};

        qp->qp.event_handler(&event, qp->qp.qp_context);
    }
}

static int make_qp(struct ib_qp *core, struct ib_qp_init_attr *attributes, struct ib_udata *udata) {
    struct tiny *tiny = to_tiny(core->device);
    struct ib_qp_cap *cap = &attributes->cap;
    struct tiny_qp *qp = to_qp(core);
    struct numbers command;
    int error;

    if (attributes->qp_type != IB_QPT_RC || attributes->create_flags || attributes->srq)
        return -EOPNOTSUPP;
    if (max(cap->max_send_wr, cap->max_recv_wr) > MAX_REQUESTS ||
        max(cap->max_send_sge, cap->max_recv_sge) > MAX_SGES || cap->max_inline_data)
        return -EINVAL;
    qp->cap = *cap;
    qp->signals_all = attributes->sq_sig_type == IB_SIGNAL_ALL_WR;
    error = xa_alloc_bh(&tiny->qps, &core->qp_num, qp, XA_LIMIT(1, MAX_RESOURCES), GFP_KERNEL);
    if (error)
        return error;
    command.first = cpu_to_le32(core->qp_num);
    command.second = cpu_to_le32(container_of(core->pd, struct tiny_pd, pd)->number);
    error = tiny_call(tiny, OP_CREATE_QP, &command, sizeof command, NULL, 0);
    if (error) {
        spin_lock_bh(&tiny->lock);
        xa_erase(&tiny->qps, core->qp_num);
        spin_unlock_bh(&tiny->lock);
    }
    return error;
}

/* The connection manager moves a QP to SQD to close its connection, and to the error state to reset
 * it. The card has no way back from either. */
static int move_qp(struct ib_qp *qp, struct ib_qp_attr *attributes, int mask,
                   struct ib_udata *udata) {
    struct tiny *tiny = to_tiny(qp->device);
    enum ib_qp_state state = attributes->qp_state;

    if (!(mask & IB_QP_STATE))
        return 0;
    if (state == IB_QPS_RESET || state == IB_QPS_SQE)
        return -EINVAL;
    spin_lock_bh(&tiny->lock);
    if (to_qp(qp)->state != IB_QPS_ERR)
        to_qp(qp)->state = state;
    spin_unlock_bh(&tiny->lock);
    if (state == IB_QPS_SQD || state == IB_QPS_ERR)
        return tiny_call_on(tiny, state == IB_QPS_SQD ? OP_DISCONNECT : OP_ABORT, qp->qp_num);
    return 0;
}

static int query_qp(struct ib_qp *qp, struct ib_qp_attr *attributes, int mask,
                    struct ib_qp_init_attr *first) {
    attributes->qp_state = attributes->cur_qp_state = to_qp(qp)->state;
    attributes->cap = first->cap = to_qp(qp)->cap;
    attributes->port_num = 1;
    first->sq_sig_type = to_qp(qp)->signals_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR;
    return 0;
}

static int free_qp(struct ib_qp *qp, struct ib_udata *udata) {
    struct tiny *tiny = to_tiny(qp->device);

    /* The core frees the QP next, which the connection manager holds until the close. */
    tiny_call_on(tiny, OP_ABORT, qp->qp_num);
    wait_event(tiny->changed, !atomic_read(&to_qp(qp)->holders));

    tiny_call_on(tiny, OP_DESTROY_QP, qp->qp_num);
    spin_lock_bh(&tiny->lock);
    xa_erase(&tiny->qps, qp->qp_num);
    remove_entries(to_cq(qp->send_cq), qp);
    remove_entries(to_cq(qp->recv_cq), qp);
    spin_unlock_bh(&tiny->lock);
    return 0;
}

static int post(struct ib_qp *core, struct work *work, const struct ib_sge *list, u32 count) {
    struct tiny *tiny = to_tiny(core->device);
    struct tiny_qp *qp = to_qp(core);
    bool is_receive = work->kind == KIND_RECEIVE;
    u32 *posted = is_receive ? &qp->receives : &qp->sends;
    struct sge sges[MAX_SGES];
    int error = 0;

    if (count > (work->kind == KIND_READ ? 1 : MAX_SGES))
        return -EINVAL;
    for (u32 at = 0; at < count; at++)
        sges[at] = (struct sge){cpu_to_le64(list[at].addr), cpu_to_le32(list[at].length),
                                cpu_to_le32(list[at].lkey)};
    work->qp = cpu_to_le32(core->qp_num);

    spin_lock_bh(&tiny->lock);
    if (!tiny->is_alive) {
        error = -EIO;
    } else if (*posted >= (is_receive ? qp->cap.max_recv_wr : qp->cap.max_send_wr)) {
        error = -ENOMEM;
    } else {
        (*posted)++;
        tiny_send(tiny, OP_POST, work, sizeof *work, sges, count * sizeof *sges);
    }
    spin_unlock_bh(&tiny->lock);
    return error;
}

static int post_one_send(struct ib_qp *qp, const struct ib_send_wr *request) {
    int flags = request->send_flags;
    struct work work = {
        .kind = KIND_SEND,
        .id = cpu_to_le64(request->wr_id),
        .flags = (flags & IB_SEND_SIGNALED || to_qp(qp)->signals_all ? SIGNALLED : 0) |
                 (flags & IB_SEND_SOLICITED ? SOLICITED : 0) | (flags & IB_SEND_FENCE ? FENCE : 0),
    };

    if (request->opcode == IB_WR_RDMA_WRITE || request->opcode == IB_WR_RDMA_READ) {
        work.kind = request->opcode == IB_WR_RDMA_WRITE ? KIND_WRITE : KIND_READ;
        work.remote_address = cpu_to_le64(rdma_wr(request)->remote_addr);
        work.remote_stag = cpu_to_le32(rdma_wr(request)->rkey);
    } else if (request->opcode != IB_WR_SEND) {
        return -EINVAL;
    }
    return flags & IB_SEND_INLINE ? -EINVAL : post(qp, &work, request->sg_list, request->num_sge);
}

static int post_sends(struct ib_qp *qp, const struct ib_send_wr *request,
                      const struct ib_send_wr **bad) {
    for (; request; request = request->next) {
        int error = post_one_send(qp, request);

        if (error) {
            *bad = request;
            return error;
        }
    }
    return 0;
}

static int post_receives(struct ib_qp *qp, const struct ib_recv_wr *request,
                         const struct ib_recv_wr **bad) {
    for (; request; request = request->next) {
        struct work work = {.kind = KIND_RECEIVE, .id = cpu_to_le64(request->wr_id)};
        int error = post(qp, &work, request->sg_list, request->num_sge);

        if (error) {
            *bad = request;
            return error;
        }
    }
    return 0;
}

const struct ib_device_ops tiny_queue_ops = {
    .create_cq = make_cq,
    .destroy_cq = free_cq,
    .poll_cq = poll_cq,
    .req_notify_cq = arm_cq,
    .create_qp = make_qp,
    .modify_qp = move_qp,
    .query_qp = query_qp,
    .destroy_qp = free_qp,
    .post_send = post_sends,
    .post_recv = post_receives,
    INIT_RDMA_OBJ_SIZE(ib_cq, tiny_cq, cq),
    INIT_RDMA_OBJ_SIZE(ib_qp, tiny_qp, qp),
};
