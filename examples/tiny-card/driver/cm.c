// SPDX-License-Identifier: GPL-2.0-only OR BSD-3-Clause OR Apache-2.0
/*
 * The driver's side of Linux's connection manager for iWARP.
 *
 * A connect or an accept that returns 0 owes its id one result, and after a good one a close. With
 * fewer, a program hangs for ever. With more, the connection manager calls BUG().
 */
#include "tiny.h"
#include <linux/etherdevice.h>
#include <net/route.h>

static struct sockaddr_in *in(struct sockaddr_storage *address) {
    return (struct sockaddr_in *)address;
}

static void report(struct iw_cm_id *id, enum iw_cm_event_type type, int status, const void *data,
                   size_t size) {
    struct iw_cm_event event = {
        .event = type,
        .status = status,
        .local_addr = id->m_local_addr,
        .remote_addr = id->m_remote_addr,
        .private_data = size ? (void *)data : NULL,
        .private_data_len = size,
        .ord = MAX_READS,
        .ird = MAX_READS,
    };

    id->event_handler(id, &event);
}

/* The id is owed nothing more. */
static void let_go(struct tiny_qp *qp) {
    qp->id->rem_ref(qp->id);
    qp->id = NULL;
    qp->is_established = false;
}

static void establish(struct tiny_qp *qp, const void *data, size_t size) {
    qp->is_established = true;
    qp->state = IB_QPS_RTS;
    report(qp->id, qp->is_passive ? IW_CM_EVENT_ESTABLISHED : IW_CM_EVENT_CONNECT_REPLY, 0, data,
           size);
}

/* Ends whatever the QP has. No event says that an accept has failed, so that one is established
 * first. */
static void end(struct tiny_qp *qp, int status) {
    if (qp->is_passive && !qp->is_established)
        establish(qp, NULL, 0);
    if (qp->is_established)
        qp->state = IB_QPS_ERR;
    report(qp->id, qp->is_established ? IW_CM_EVENT_CLOSE : IW_CM_EVENT_CONNECT_REPLY, status, NULL,
           0);
    let_go(qp);
}

void tiny_take_result(struct tiny *tiny, const struct connection *event, size_t data_size) {
    struct tiny_qp *qp = xa_load(&tiny->qps, le32_to_cpu(event->qp));

    if (!qp || !qp->id)
        return;
    if (event->header.opcode == OP_CONNECTED && event->header.result == R_OK)
        establish(qp, event + 1, data_size);
    else
        end(qp, tiny_error(event->header.result));
}

void tiny_end_connections(struct tiny *tiny) {
    unsigned long number;
    struct tiny_qp *qp = NULL;

    xa_for_each(&tiny->qps, number, qp) {
        if (qp && qp->id)
            end(qp, -ECONNRESET);
    }
}

void tiny_take_request(struct tiny *tiny, const struct connection *request, size_t data_size) {
    struct iw_cm_id *listener = xa_load(&tiny->listeners, le32_to_cpu(request->listener));
    struct connection rejection = {.request = request->request};
    struct iw_cm_event event = {
        .event = IW_CM_EVENT_CONNECT_REQUEST,
        .provider_data = (void *)(uintptr_t)le32_to_cpu(request->request),
        .private_data = data_size ? (void *)(request + 1) : NULL,
        .private_data_len = data_size,
        .ord = MAX_READS,
        .ird = MAX_READS,
    };

    *in(&event.local_addr) =
        (struct sockaddr_in){AF_INET, request->own_port, {request->own_address}};
    *in(&event.remote_addr) =
        (struct sockaddr_in){AF_INET, request->peer_port, {request->peer_address}};
    /* The handler fails if the backlog is full. */
    if (!listener || listener->event_handler(listener, &event))
        tiny_send(tiny, OP_REJECT, &rejection, sizeof rejection, NULL, 0);
}

/* Sends a connect or an accept. The card's events may come before its reply. */
static int begin(struct iw_cm_id *id, const struct iw_cm_conn_param *offer, enum opcode opcode,
                 struct connection *command) {
    struct tiny *tiny = to_tiny(id->device);
    struct tiny_qp *qp = xa_load(&tiny->qps, offer->qpn);
    int error = 0;

    if (offer->ord > MAX_READS || offer->ird > MAX_READS)
        return -EINVAL;
    command->qp = cpu_to_le32(offer->qpn);
    command->ord = offer->ord;
    command->ird = offer->ird;

    spin_lock_bh(&tiny->lock);
    if (qp->id) {
        error = -EISCONN;
    } else {
        id->add_ref(id);
        qp->id = id;
        qp->is_passive = opcode == OP_ACCEPT;
    }
    spin_unlock_bh(&tiny->lock);
    if (error)
        return error;

    error = tiny_call(tiny, opcode, command, sizeof *command, offer->private_data,
                      offer->private_data_len);

    spin_lock_bh(&tiny->lock);
    /* If the card has died meanwhile, the id has had its events, and must not get an error too. */
    if (error && qp->id == id)
        let_go(qp);
    else
        error = 0;
    spin_unlock_bh(&tiny->lock);
    return error;
}

/* The RDMA core has just resolved the address, so the neighbour is known. */
static int find_next_hop(struct tiny *tiny, struct connection *command) {
    struct flowi4 flow = {.saddr = command->own_address, .daddr = command->peer_address};
    struct rtable *route = ip_route_output_key(dev_net(tiny->net), &flow);
    struct neighbour *neighbour = NULL;

    if (IS_ERR(route))
        return PTR_ERR(route);
    if (route->rt_flags & RTCF_LOCAL)
        ether_addr_copy(command->next_hop, tiny->net->dev_addr);
    else
        neighbour = dst_neigh_lookup(&route->dst, &command->peer_address);
    if (neighbour) {
        if (neighbour->nud_state & NUD_VALID)
            neigh_ha_snapshot(command->next_hop, neighbour, tiny->net);
        neigh_release(neighbour);
    }
    ip_rt_put(route);
    return is_valid_ether_addr(command->next_hop) ? 0 : -EHOSTUNREACH;
}

static int connect_id(struct iw_cm_id *id, struct iw_cm_conn_param *offer) {
    struct connection command = {
        .own_address = in(&id->m_local_addr)->sin_addr.s_addr,
        .peer_address = in(&id->m_remote_addr)->sin_addr.s_addr,
        .own_port = in(&id->m_local_addr)->sin_port,
        .peer_port = in(&id->m_remote_addr)->sin_port,
    };

    if (id->m_remote_addr.ss_family != AF_INET)
        return -EAFNOSUPPORT;
    return find_next_hop(to_tiny(id->device), &command) ?: begin(id, offer, OP_CONNECT, &command);
}

static int reject_id(struct iw_cm_id *id, const void *data, u8 size) {
    struct connection command = {.request = cpu_to_le32((uintptr_t)id->provider_data)};

    return tiny_call(to_tiny(id->device), OP_REJECT, &command, sizeof command, data, size);
}

static int accept_id(struct iw_cm_id *id, struct iw_cm_conn_param *offer) {
    struct connection command = {.request = cpu_to_le32((uintptr_t)id->provider_data)};
    int error = begin(id, offer, OP_ACCEPT, &command);

    /* The connection manager does not reject a request whose accept has failed. */
    if (error)
        reject_id(id, NULL, 0);
    return error;
}

static void forget_listener(struct tiny *tiny, u32 number) {
    spin_lock_bh(&tiny->lock);
    xa_erase(&tiny->listeners, number);
    spin_unlock_bh(&tiny->lock);
}

static int listen_on(struct iw_cm_id *id, int backlog) {
    struct tiny *tiny = to_tiny(id->device);
    struct connection command = {
        .own_address = in(&id->m_local_addr)->sin_addr.s_addr,
        .own_port = in(&id->m_local_addr)->sin_port,
    };
    u32 number;
    int error;

    if (id->m_local_addr.ss_family != AF_INET)
        return -EAFNOSUPPORT;
    error = xa_alloc_bh(&tiny->listeners, &number, id, xa_limit_31b, GFP_KERNEL);
    if (error)
        return error;
    id->provider_data = (void *)(uintptr_t)number;
    command.listener = cpu_to_le32(number);
    error = tiny_call(tiny, OP_LISTEN, &command, sizeof command, NULL, 0);
    if (error)
        forget_listener(tiny, number);
    return error;
}

static int stop_listening(struct iw_cm_id *id) {
    struct tiny *tiny = to_tiny(id->device);
    u32 number = (uintptr_t)id->provider_data;
    struct connection command = {.listener = cpu_to_le32(number)};

    tiny_call(tiny, OP_UNLISTEN, &command, sizeof command, NULL, 0);
    forget_listener(tiny, number);
    return 0;
}

static struct ib_qp *find_qp(struct ib_device *device, int number) {
    struct tiny_qp *qp = xa_load(&to_tiny(device)->qps, number);

    return qp ? &qp->qp : NULL;
}

static void hold_qp(struct ib_qp *qp) { atomic_inc(&to_qp(qp)->holders); }

static void release_qp(struct ib_qp *qp) {
    /* The QP may be freed as soon as nobody holds it. */
    struct tiny *tiny = to_tiny(qp->device);

    atomic_dec(&to_qp(qp)->holders);
    wake_up_all(&tiny->changed);
}

const struct ib_device_ops tiny_cm_ops = {
    .iw_connect = connect_id,
    .iw_accept = accept_id,
    .iw_reject = reject_id,
    .iw_create_listen = listen_on,
    .iw_destroy_listen = stop_listening,
    .iw_get_qp = find_qp,
    .iw_add_ref = hold_qp,
    .iw_rem_ref = release_qp,
};
