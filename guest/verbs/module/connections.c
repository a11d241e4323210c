// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/* Calls of the connection manager, and its events. */
#include "module.h"
#include <rdma/ib_cm.h>

static int take_event(struct rdma_cm_id *id, struct rdma_cm_event *event) {
    const struct rdma_conn_param *theirs = &event->param.conn;
    struct connection_news news = {.type = event->event, .status = event->status};
    struct object *object = id->context;

    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        struct object *listener = object;

        object = add_object(listener->program, CALL_ID);
        if (!object)
            return -ENOMEM;
        object->pipes[0] = get_file(listener->pipes[0]);
        object->id = id;
        id->context = object;
        news.listener = listener->handle;
    }
    if (event->event == RDMA_CM_EVENT_ESTABLISHED)
        object->may_drain = true;
    news.id = object->handle;
    news.offer.ord = theirs->initiator_depth;
    news.offer.size = theirs->private_data ? theirs->private_data_len : 0;
    memcpy(news.offer.data, theirs->private_data, news.offer.size);
    tell(object->pipes[0], &news, sizeof news);
    return 0;
}

int make_id(struct object *object) {
    struct rdma_cm_id *id = rdma_create_id(&init_net, take_event, object, RDMA_PS_TCP, IB_QPT_RC);

    object->id = IS_ERR(id) ? NULL : id;
    return PTR_ERR_OR_ZERO(id);
}

/* Null if the program has given none. */
static struct sockaddr *address_in(struct sockaddr_storage *room, const __u32 words[7]) {
    memcpy(room, words, 7 * sizeof *words);
    return room->ss_family == AF_INET || room->ss_family == AF_INET6 ? (struct sockaddr *)room
                                                                     : NULL;
}

int call_on_id(struct object *object, struct call *call) {
    struct sockaddr_storage rooms[2] = {};
    struct sockaddr *from = address_in(&rooms[0], call->addresses.from),
                    *to = address_in(&rooms[1], call->addresses.to);
    struct rdma_conn_param offer = {
        .private_data = call->offer.size ? call->offer.data : NULL,
        .private_data_len = call->offer.size,
        .initiator_depth = call->offer.ord,
        .responder_resources = call->offer.ird,
        .retry_count = call->offer.retries,
        .rnr_retry_count = call->offer.rnr_retries,
    };
    struct rdma_cm_id *id = object->id;
    int error;

    switch (call->kind) {
    case CALL_BIND:
        return from ? rdma_bind_addr(id, from) : -EINVAL;
    case CALL_LISTEN:
        return rdma_listen(id, call->number);
    case CALL_RESOLVE_ADDRESS:
        return to ? rdma_resolve_addr(id, from, to, call->number) : -EINVAL;
    case CALL_RESOLVE_ROUTE:
        return rdma_resolve_route(id, call->number);
    case CALL_QP:
        return id->qp || !id->device ? -EINVAL : make_qp(object, call);
    case CALL_CONNECT:
        return id->qp ? rdma_connect(id, &offer) : -EINVAL;
    case CALL_ACCEPT:
        rdma_lock_handler(id);
        error = id->qp ? rdma_accept(id, &offer) : -EINVAL;
        rdma_unlock_handler(id);
        return error;
    case CALL_REJECT:
        return rdma_reject(id, offer.private_data, offer.private_data_len,
                           IB_CM_REJ_CONSUMER_DEFINED);
    default:
        return rdma_disconnect(id);
    }
}
